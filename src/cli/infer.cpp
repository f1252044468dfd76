#include "cli/infer.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <limits>

#include "cli/console.h"
#include "cli/evaluation.h"
#include "cli/infer_outputs.h"
#include "cli/job.h"
#include "cli/predictions.h"
#include "cli/progress.h"
#include "cli/run_options.h"
#include "io/csv_writer.h"
#include "io/open_weights.h"
#include "io/output_file.h"
#include "io/slab_reader.h"
#include "models/load_model.h"
#include "ops/fill.h"
#include "runtime/use_samples.h"

namespace onecu {
namespace {

struct InferSettings {
  explicit InferSettings(const Arguments& arguments)
      : sample_size(arguments.integer_or("--points", 0, 1, std::numeric_limits<int32_t>::max())),
        seed(arguments.integer_or("--seed", 0, 0, std::numeric_limits<int64_t>::max())),
        max_batch(arguments.integer_or("--batch", 0, 1, std::numeric_limits<int32_t>::max())),
        coordinates(arguments.has("--normalize") ? CoordinateFrame::kUnitSphere
                                                 : CoordinateFrame::kAsStored) {}

  int64_t sample_size;  // 0 keeps every point.
  int64_t seed;
  int64_t max_batch;
  CoordinateFrame coordinates;
};

struct Inference {
  Tensor logp;
  int64_t points = 0;
  double seconds = 0;  // From host memory to log-probabilities, without the reading.
};

Inference classify_file(const CloudFile& file, const std::shared_ptr<const Network>& network,
                        const InferSettings& settings) {
  const NetworkInfo& model = network->info();
  Classifier classifier(network, settings.max_batch);
  use_samples(classifier, settings.sample_size, settings.seed);
  const CoordinateFrame coordinates =
      model.metadata.normalize ? CoordinateFrame::kUnitSphere : settings.coordinates;
  SlabReader reader(file, model.channels, coordinates, staging_for(model.device));
  Job& job = current_job();
  job.require_same(concat(file.count(), ' ', model.classes), "clouds or classes");
  const Ranks::Share share = job.share_of(file.count());
  reader.keep_only(share.first, share.count);
  ProgressLine progress(share.count, "clouds");
  Inference result;
  // The other ranks' rows are added to these, and adding -0 changes no bit of any number.
  result.logp = full({file.count(), model.classes}, -0.0F, Device::kCpu);
  while (!reader.done()) {
    const int64_t first = reader.position();
    Clouds slab = reader.next();
    if (first == share.first) classifier.warm_up(slab);
    const Stopwatch clock;
    naming_clouds(file, first, [&] {
      const auto show = [&](int64_t done) { progress.update(first - share.first + done); };
      result.logp.slice(first, slab.count()).copy_from(classifier.predict(slab, show));
    });
    result.seconds += clock.seconds();
    for (int64_t cloud = 0; cloud < slab.count(); ++cloud) {
      const int64_t size = slab.size(cloud);
      result.points += settings.sample_size > 0 ? std::min(size, settings.sample_size) : size;
    }
  }
  job.sum(result.logp);
  result.points = static_cast<int64_t>(job.sum(static_cast<double>(result.points)));
  return result;
}

// A model without names cannot score a file that names some other number of classes, unless each
// name is its own label, as those of numbered folders are.
std::vector<CloudEntry> entries_to_score(const CloudFile& file, const NetworkInfo& model) {
  const std::vector<std::string>& names = file.class_names();
  const auto count = static_cast<int64_t>(names.size());
  bool numbered = true;
  for (int64_t label = 0; label < count; ++label) {
    const std::string& name = names[label];
    const size_t zeros = std::min(name.find_first_not_of('0'), name.size() - 1);
    numbered = numbered && name.substr(zeros) == std::to_string(label);
  }
  std::vector<CloudEntry> entries = file.entries();
  if (numbered || count == model.classes) return entries;
  print_note(concat(file.path(), ": no accuracy: its ", count,
                    " classes cannot be matched with the model's ", model.classes,
                    ", which have no names"));
  for (CloudEntry& entry : entries) entry.has_label = false;
  return entries;
}

void require_no_input_overwritten(const Arguments& arguments) {
  const std::string& out = arguments.text("--out");
  for (const char* flag : {"--data", "--weights", "--input"}) {
    if (!arguments.has(flag)) continue;
    for (const std::string& input : arguments.texts(flag)) {
      require(!is_same_file(out, input), out, ": --out would overwrite an input");
    }
  }
}

bool classifies_clouds(const LoadedModel& model, const ModelMetadata& metadata) {
  const Graph& graph = model.graph;
  return is_classifier(model, metadata) && graph.points_input() >= 0 &&
         graph.sample_inputs().empty() && graph[graph.output(model.outputs[0])].type.per_sample();
}

void run_infer(const Arguments& arguments) {
  const Stopwatch whole_run;
  const bool writes = join_job().is_first() && arguments.has("--out");
  const InferSettings settings(arguments);
  const RunOptions options(arguments);
  const auto weights = open_weights(arguments.text("--weights"));
  const ModelMetadata metadata = weights->metadata();
  const LoadedModel loaded = load_model(*weights, options.device());
  if (writes) require_no_input_overwritten(arguments);
  if (!classifies_clouds(loaded, metadata)) {
    if (writes) require_replaceable_by_outputs(arguments.text("--out"));
    infer_outputs(arguments, {loaded, metadata, options.target(), options.inference_rules()});
    return options.note_fallback();
  }

  arguments.forbid({"--input"}, "a model that takes only points");
  const CloudFile file(arguments.texts("--data"));
  if (writes) require_replaceable_by_predictions(arguments.text("--out"), "name,label,predicted");
  const auto network =
      std::make_shared<const Network>(log_probabilities_of(loaded), kLogProbabilities,
                                      options.target(), options.inference_rules(), metadata);
  const NetworkInfo& model = network->info();
  require_fit(file, model);
  options.note_fallback();

  const Inference result = classify_file(file, network, settings);
  const std::vector<CloudEntry> entries = entries_to_score(file, model);
  if (writes)
    write_predictions(arguments.text("--out"), entries, result.logp, model.metadata.class_names);
  std::printf("clouds: %" PRId64 "\npoints: %" PRId64 "\n", file.count(), result.points);
  std::printf("device: %s\nkernel: %s\nprecision: %s\n", to_string(model.device), model.kernel,
              to_string(model.precision));
  print_job(Device::kCpu);
  std::printf("time: %.4f s (%.2f s with start-up and files)\n", result.seconds,
              whole_run.seconds());
  print_scores(entries, result.logp, model.metadata.class_names);
}

}  // namespace

Command infer_command() {
  return {"infer", "Run a model on the clouds of HDF5 files.",
          " --weights W --data F.h5... [FLAG...]",
          with_run_flags({
              {"--weights", "W", "a folder of txt weights, or an HDF5 file of them"},
              {"--data", "F.h5...", "the clouds, in one file or several; labels are optional"},
              {"--input", "F.npy...", "a model's other inputs: float32, a row for each sample"},
              {"--out", "F.csv",
               "write each cloud's class and log-probabilities, or else the raw outputs"},
              {"--normalize", "", "centre each cloud and scale it to the unit sphere"},
              {"--points", "N", "use N random points of each cloud (default: all)"},
              {"--seed", "S", "the seed of that choice (default: 0)"},
              {"--batch", "N", "at most N clouds in a batch; changes no result"},
          }),
          run_infer};
}

}  // namespace onecu
