#include "cli/train.h"

#include <cinttypes>
#include <cstdio>
#include <memory>

#include "cli/checkpoints.h"
#include "cli/console.h"
#include "cli/evaluation.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/recipe_flags.h"
#include "cli/run_folder.h"
#include "cli/run_options.h"
#include "cli/training_input.h"
#include "io/checkpoint_file.h"
#include "io/open_weights.h"
#include "runtime/load_network.h"

namespace onecu {
namespace {

struct TrainingJob {
  std::unique_ptr<Trainer> trainer;
  ModelMetadata metadata;
  std::string notes;  // Held back until every input has been checked.
};

// A resumed run keeps the names that it had, unless --class-names gives others.
std::vector<std::string> chosen_class_names(const Arguments& arguments, const CloudFile& file,
                                            const ModelMetadata& resumed) {
  if (arguments.has("--class-names")) return arguments.texts("--class-names");
  return resumed.class_names.empty() ? file.class_names() : resumed.class_names;
}

// `resumed` is what the run remembered before it was stopped, if anything.
TrainingJob prepare_job(const Arguments& arguments, const CloudFile& file, const Recipe& recipe,
                        const RunOptions& run, const ModelMetadata& resumed) {
  std::unique_ptr<CloudFile> test_file;
  if (arguments.has("--test")) test_file = std::make_unique<CloudFile>(arguments.texts("--test"));

  TrainingJob job;
  std::unique_ptr<Weights> initial;
  NetworkInfo start{};
  if (arguments.has("--init")) {
    initial = open_weights(arguments.text("--init"));
    start = inspect_network(*initial);
    arguments.forbid({"--channels"}, "--init, whose weights give the channels");
    require_fields(file, start.metadata);
    require_channels(file, start.channels);
  } else {
    start.channels = training_channels(file, arguments.integer_or("--channels", 0, 3, INT32_MAX));
  }
  if (start.metadata.fields.empty() &&
      static_cast<int64_t>(file.fields().size()) >= start.channels) {
    start.metadata.fields.assign(file.fields().begin(), file.fields().begin() + start.channels);
  }
  if (start.metadata.fields.empty()) start.metadata.fields = resumed.fields;
  if (test_file) require_fields(*test_file, start.metadata);
  if (test_file) require_channels(*test_file, start.channels);
  if (test_file && !test_file->class_names().empty() && !file.class_names().empty()) {
    require(test_file->class_names() == file.class_names(), test_file->path(),
            ": its classes are not those of ", file.path());
  }
  job.metadata = start.metadata;
  job.metadata.normalize = job.metadata.normalize || arguments.has("--normalize");
  const auto read = [&](const CloudFile& source) {
    return read_labelled(source, start.channels, job.metadata.normalize, run.device());
  };

  const std::vector<std::string> names = chosen_class_names(arguments, file, resumed);
  TrainerOptions options{run.device(), run.fused(), run.kernel_options().precision,
                         arguments.has("--stream") ? Residence::kStream : Residence::kAuto,
                         &current_job()};
  // Naming all the classes of --init keeps them, though the data may lack the highest.
  if (static_cast<int64_t>(names.size()) == start.classes) options.classes = start.classes;
  job.trainer = make_trainer(file, read(file), recipe, options, initial.get());
  if (test_file) naming_clouds(*test_file, 0, [&] { job.trainer->test_on(read(*test_file)); });

  const int64_t classes = job.trainer->classes();
  if (initial && start.classes != classes) {
    job.notes = concat(
        initial->origin(), " has ", start.classes, " classes and the labels have ", classes,
        ", so the last layer starts fresh",
        classes < start.classes ? "; to keep it, name all its classes with --class-names" : "");
    job.metadata.class_names.clear();
  }
  if (!names.empty()) {
    job.metadata.class_names = names;
    require(static_cast<int64_t>(job.metadata.class_names.size()) == classes, "there are ",
            job.metadata.class_names.size(), " class names, and the labels have ", classes,
            " classes");
  }
  job.metadata.to_text();  // A bad name fails now, not after the run.
  return job;
}

CheckpointFile checkpoint_in(const RunFolder& folder, const TrainingJob& job) {
  const auto read = [&] { return read_checkpoint(folder.checkpoint_path()); };
  const auto write = [&](Checkpoint checkpoint) {
    checkpoint.state.remembered = job.metadata;
    write_checkpoint(folder.checkpoint_path(), checkpoint);
    folder.write_metrics(job.trainer->history());
  };
  return {folder.checkpoint_path(), read, write};
}

void print_epoch(const std::vector<EpochMetrics>& history, int64_t epochs) {
  const EpochMetrics& last = history.back();
  std::printf("epoch %zu of %" PRId64 ": loss %.4f, accuracy %.4f", history.size(), epochs,
              last.loss, last.accuracy);
  if (!std::isnan(last.test_accuracy)) std::printf(", test accuracy %.4f", last.test_accuracy);
  std::printf(", %.2f s\n", last.seconds);
  std::fflush(stdout);
}

// Returns whether the run got to its end. Either way the checkpoint is current.
bool train_and_save(Trainer& trainer, const RunFolder& folder, const CheckpointFile& checkpoint,
                    double save_seconds) {
  const int64_t per_epoch = trainer.steps_per_epoch();
  std::unique_ptr<ProgressLine> line;  // For epochs that prove long.
  int64_t line_start = 0;
  return train_with_checkpoints(trainer, checkpoint, save_seconds, [&] {
    const int64_t step = trainer.steps_done();
    if (step % per_epoch == 0) {
      line.reset();
      print_epoch(trainer.history(), trainer.total_steps() / per_epoch);
      folder.write_metrics(trainer.history());
    } else if (line) {
      line->update(step - line_start);
    } else {
      line = std::make_unique<ProgressLine>(per_epoch - step % per_epoch, "steps of this epoch");
      line_start = step;
    }
  });
}

void run_train(const Arguments& arguments) {
  const bool writes = join_job().is_first();
  const Recipe recipe = read_recipe(arguments);
  const auto save_seconds =
      static_cast<double>(arguments.integer_or("--save-every", 30, 0, 1000000));
  const std::string& out = arguments.text("--out");
  RunFolder folder(out, arguments.has("--resume") || !writes);
  const RunOptions options(arguments);
  const CloudFile file(arguments.texts("--data"));
  const TrainingJob job =
      prepare_job(arguments, file, recipe, options,
                  arguments.has("--resume") ? folder.metadata() : ModelMetadata());
  Trainer& trainer = *job.trainer;
  if (writes) folder.claim();
  const CheckpointFile checkpoint = checkpoint_in(folder, job);
  if (arguments.has("--resume")) resume_from(checkpoint, trainer);
  if (!job.notes.empty()) print_note(job.notes);
  note_classes_without_examples(file, trainer.classes());
  options.note_fallback();
  if (!writes) {
    trainer.run();
    return;
  }

  std::printf("device: %s\npath: %s\nprecision: %s\n", to_string(options.device()), options.path(),
              to_string(trainer.precision()));
  std::printf("classes: %" PRId64 "\nsteps: %" PRId64 "\n", trainer.classes(),
              trainer.total_steps());
  print_job(options.device());
  if (trainer.streams()) std::printf("data: streamed from host memory\n");
  std::fflush(stdout);

  const bool finished = train_and_save(trainer, folder, checkpoint, save_seconds);
  MemoryWeights weights = trainer.weights();
  weights.remembered = job.metadata;
  folder.write_weights(weights);
  require(finished, "stopped after step ", trainer.steps_done(), " of ", trainer.total_steps(),
          " and saved in ", out, "; add --resume to go on");
  std::printf("time: %.2f s\nweights: %s\n", trainer.history().back().seconds, out.c_str());
}

}  // namespace

Command train_command() {
  return {"train", "Train PointNet on labelled clouds.", " --data F.h5... --out DIR [FLAG...]",
          with_recipe_flags({
              {"--data", "F.h5...", "the training set; its labels give the class count"},
              {"--out", "DIR", "gets the weights, checkpoint.h5 and metrics.csv"},
              {"--test", "F.h5...", "score these clouds, on all points, after each epoch"},
              {"--init", "W", "start from these weights, which also give the widths"},
              {"--resume", "", "go on from DIR's checkpoint, with the same flags"},
              {"--save-every", "SECONDS", "the time between checkpoints (default: 30)"},
              {"--normalize", "", "fit each cloud to the unit sphere; the weights remember it"},
              {"--class-names", "NAME...", "one for each class; the weights remember them"},
              {"--channels", "C", "confirms that clouds with fewer points than channels are meant"},
              {"--device", "cpu|cuda", "default: the GPU if it is usable"},
              {"--path", "fused|layers", "fused kernels (default), or layer by layer"},
              {"--precision", "fp16|fp32", "default: fp16 where tensor cores run, else fp32"},
              {"--stream", "", "leave the points in host memory, though the GPU has room"},
          }),
          run_train};
}

}  // namespace onecu
