#include "programs/speech/epoch.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iomanip>
#include <numeric>

#include "cli/checkpoints.h"
#include "cli/default_device.h"
#include "cli/dump_steps.h"
#include "cli/job.h"
#include "io/checkpoint_file.h"
#include "io/input_file.h"
#include "io/output_file.h"
#include "programs/speech/bp_settings.h"
#include "programs/speech/chunk_batches.h"
#include "programs/speech/rand48.h"
#include "programs/speech/wts_file.h"
#include "runtime/regressor.h"
#include "training/digest.h"

namespace onecu {
namespace {

// BPtrain's own logs start otherwise than ours, so any text that is named as a log is one too.
void require_replaceable_by_log(const std::string& path) {
  require_replaceable(path, "a log", [&] {
    const std::string start = read_start(path, 4096);
    const std::string name = "." + path.substr(path.rfind('/') + 1);
    const bool is_named_so = name.find(".log") != std::string::npos;
    return start.find('\0') == std::string::npos &&
           (is_named_so || start.rfind("Starting chunk", 0) == 0);
  });
}

// Lines go to standard output and to the log file, which can be followed while it grows.
class EpochLog {
 public:
  explicit EpochLog(const std::string& path) : path_(path) {
    if (!path.empty()) file_.open(path);
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    const std::string text = concat(std::fixed, parts..., '\n');
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
    require(path_.empty() || (file_ << text << std::flush).good(), path_, ": cannot write");
  }

 private:
  std::string path_;
  std::ofstream file_;
};

// A recipe's gpu_used=1 also runs on a machine that has none. More than one is a promise.
Device device_for(int wanted, const Job& job) {
  if (wanted == 0) return Device::kCpu;
  if (wanted < 0 || (wanted == 1 && job.gpus() == 0)) return default_device();
  require(wanted == 1 || job.joined(), "gpu_used=", wanted,
          " needs a process for each GPU: start it", " with mpirun -n ", wanted,
          ", from a build with -DONECU_MPI=ON");
  require(wanted == job.gpus(), "gpu_used=", wanted, ", but the ", job.count(), " ranks have ",
          job.gpus(), " different GPUs");
  require_usable(Device::kCuda);
  return Device::kCuda;
}

Corpus open_corpus(const BpSettings& settings) {
  Pfile features(settings.fea_file);
  Pfile targets(settings.targ_file);
  require(features.width() == settings.fea_dim, features.path(), ": has ", features.width(),
          " features in a frame, but fea_dim=", settings.fea_dim);
  require(targets.width() == settings.widths.back(), targets.path(), ": has ", targets.width(),
          " features in a frame, but layersizes ends with ", settings.widths.back());
  return {std::move(features), std::move(targets),
          read_norm_file(settings.norm_file, settings.fea_dim), settings.context,
          settings.target_offset};
}

std::vector<ChunkPlan> plan_chunks(const Corpus& corpus, const BpSettings& settings,
                                   const char* key, SentenceRange range, int64_t least_samples) {
  const Pfile& file = corpus.features();
  require(range.last < file.sentences(), file.path(), ": has sentences 0-", file.sentences() - 1,
          ", but ", key, " ends at ", range.last);
  std::vector<ChunkPlan> chunks = corpus.plan(range, settings.chunk_samples);
  const int64_t samples = chunks.empty() ? 0 : count_samples(chunks[0]);
  require(samples >= least_samples, file.path(), ": ", key, " has ", samples, " windows of ",
          settings.context, " frames, and needs at least ", least_samples);
  return chunks;
}

std::vector<BpLayer> starting_layers(const BpSettings& settings, Rand48& random) {
  const MlpWidths& widths = settings.widths;
  if (!settings.initwts_file.empty()) {
    std::vector<BpLayer> layers = read_wts(settings.initwts_file);
    require(widths_of(layers) == widths, settings.initwts_file, ": has the sizes ",
            to_text(widths_of(layers)), ", but layersizes=", to_text(widths));
    return layers;
  }
  std::vector<BpLayer> layers(widths.size() - 1);
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].weights =
        random.uniform(widths[i] * widths[i + 1], settings.weight_min, settings.weight_max);
    layers[i].biases = random.uniform(widths[i + 1], settings.bias_min, settings.bias_max);
  }
  return layers;
}

// Enough to tell when machines have been given other settings or files.
std::string fingerprint(const std::vector<std::string>& words, const Corpus& corpus,
                        const std::vector<BpLayer>& layers, Device device) {
  std::string text = concat(to_string(device), corpus.features().frames());
  for (const std::string& word : words)
    text += word.find("_file=") == std::string::npos ? word : "";
  for (const BpLayer& layer : layers)
    text += concat(std::hexfloat, std::accumulate(layer.weights.begin(), layer.weights.end(), 0.0));
  return text;
}

// What a resumed run must share with the stopped one. A key that is given twice counts as its last.
TrainingSettings recipe_of(const std::vector<std::string>& words,
                           const std::vector<BpLayer>& layers) {
  TrainingSettings recipe;
  for (const std::string& word : words) {
    const std::string key = word.substr(0, word.find('='));
    const bool may_change = key.find("_file") != std::string::npos || key == "gpu_used" ||
                            key == "math" || key == "save_every" || key == "cv_sent_range";
    if (!may_change) recipe[key] = word.substr(std::min(key.size() + 1, word.size()));
  }
  recipe["starting weights"] = digest(to_mlp_weights(layers));
  return recipe;
}

void train_epoch(GraphTrainer& trainer, const BpSettings& settings) {
  if (!settings.steps_folder.empty()) return train_and_dump_steps(trainer, settings.steps_folder);
  const std::string& path = settings.checkpoint_file;
  if (path.empty()) {
    trainer.run();
    return;
  }
  const CheckpointFile file{path, [&] { return read_checkpoint(path); },
                            [&](const Checkpoint& state) { write_checkpoint(path, state); }};
  if (path_exists(path)) resume_from(file, trainer);
  const bool finished = train_with_checkpoints(trainer, file, settings.save_seconds, nullptr);
  require(finished, "stopped after bunch ", trainer.steps_done(), " of ", trainer.total_steps(),
          " and saved in ", path, "; run the same command to go on");
}

double mean_squared_error(const Regressor& model, const Corpus& corpus,
                          const std::vector<ChunkPlan>& chunks) {
  double error = 0;
  int64_t samples = 0;
  for (const ChunkPlan& plan : chunks) {
    const Chunk chunk = corpus.load(plan, {}, model.device());
    for (int64_t first = 0; first < chunk.size(); first += kSlabSamples) {
      const int64_t count = std::min(kSlabSamples, chunk.size() - first);
      error += model.squared_error(chunk.inputs(first, count), chunk.targets.slice(first, count),
                                   current_job());
    }
    samples += chunk.size();
  }
  return error / samples;
}

}  // namespace

void run_epoch(const std::vector<std::string>& words) {
  const auto start = std::chrono::steady_clock::now();
  Job& job = join_job();
  const BpSettings settings(words);
  const Corpus corpus = open_corpus(settings);
  const auto train_plan = plan_chunks(corpus, settings, "train_sent_range", settings.train_range,
                                      settings.training.bunch_size);
  std::vector<ChunkPlan> cv_plan;
  if (settings.cross_validates)
    cv_plan = plan_chunks(corpus, settings, "cv_sent_range", settings.cv_range, 1);
  const WtsNotes notes{settings.norm_file, settings.target_offset, settings.training.dropout,
                       speech_target_named(corpus.targets().header(kTargetHeaderName))};
  Rand48 random(settings.seed);
  const std::vector<BpLayer> layers = starting_layers(settings, random);
  if (job.is_first()) {
    require_replaceable_by_wts(settings.outwts_file);
    if (path_exists(notes_path(settings.outwts_file))) {
      require_replaceable(notes_path(settings.outwts_file), "the notes of a .wts file", [&] {
        read_wts_notes(settings.outwts_file);
        return true;
      });
    }
    if (!settings.log_file.empty()) require_replaceable_by_log(settings.log_file);
  }
  const Device device = device_for(settings.gpus, job);
  if (job.joined())
    job.require_same(fingerprint(words, corpus, layers, device), "keys, frames or weights");
  std::unique_ptr<EpochLog> log;  // Opened once nothing can refuse the run.
  const auto batches = std::make_shared<ChunkBatches>(
      corpus, train_plan, settings.training, random, device, job,
      [&](int64_t number, int64_t samples) {
        log->line("Starting chunk ", number, " of ", train_plan.size(), " containing ", samples,
                  " samples.");
      });
  TrainingSetup setup = bp_training(layers, device, settings.training, batches, job);
  if (!settings.checkpoint_file.empty()) setup.settings = recipe_of(words, layers);
  GraphTrainer trainer(std::move(setup));

  for (const std::string& key : settings.ignored_keys)
    print_note("ignoring the unknown key " + key);
  if (settings.gpus != 0) note_if_no_gpu();
  std::printf("device: %s\n", to_string(device));
  print_job(device);
  log = std::make_unique<EpochLog>(job.is_first() ? settings.log_file : "");
  train_epoch(trainer, settings);
  batches->report_rest();
  if (job.is_first()) {
    write_wts(settings.outwts_file, bp_layers_of(trainer.graph(), trainer.steps_done()));
    // A device, such as /dev/null, gets no notes.
    if (why_unreadable(settings.outwts_file).empty()) write_wts_notes(settings.outwts_file, notes);
    // The next epoch of a recipe starts afresh under the same name.
    if (why_unreadable(settings.checkpoint_file).empty())
      std::remove(settings.checkpoint_file.c_str());
  }
  if (settings.cross_validates)
    log->line("CV over. squared error: ",
              mean_squared_error(Regressor(trainer.graph()), corpus, cv_plan));
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  log->line("Total cost time: ", std::setprecision(1), seconds.count(), " s.");
}

}  // namespace onecu
