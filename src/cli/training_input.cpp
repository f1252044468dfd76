#include "cli/training_input.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cli/console.h"
#include "cli/evaluation.h"

namespace onecu {
namespace {

std::vector<int32_t> read_labels(const CloudFile& file) {
  std::vector<int32_t> labels;
  for (int64_t cloud = 0; cloud < file.count(); ++cloud) {
    const CloudEntry& entry = file.entries()[cloud];
    if (!entry.has_label) file.refuse(cloud, "has no label");
    if (entry.label < 0 || entry.label >= kMaxTrainedClasses) {
      file.refuse(cloud,
                  concat("has label ", entry.label, ", outside 0 to ", kMaxTrainedClasses - 1));
    }
    labels.push_back(static_cast<int32_t>(entry.label));
  }
  return labels;
}

// Points stored as [channels, N] look like clouds of one size with fewer points than channels.
bool looks_channels_first(const CloudFile& file) {
  const int64_t rows = file.entries()[0].points;
  return rows >= 3 && rows < file.channels() &&
         std::all_of(file.entries().begin(), file.entries().end(),
                     [&](const CloudEntry& entry) { return entry.points == rows; });
}

}  // namespace

int64_t training_channels(const CloudFile& file, int64_t stated) {
  constexpr int64_t kMaxTrainedChannels = 64;
  require(file.channels() <= kMaxTrainedChannels, file.path(), ": has ", file.channels(),
          " channels, and the limit is ", kMaxTrainedChannels,
          "; are its points stored as [3, N]?");
  require(stated == 0 || stated == file.channels(), file.path(), ": has ", file.channels(),
          " channels, and --channels says ", stated, "; points are read as [N, channels]");
  require(stated != 0 || !file.fields().empty() || !looks_channels_first(file), file.path(),
          ": each cloud has ", file.entries()[0].points, " points of ", file.channels(),
          " channels, which looks like [channels, N]; transpose the points, or if that is meant, "
          "give onecu train --channels ",
          file.channels(), " or name the channels in a root attribute \"fields\"");
  return file.channels();
}

void note_classes_without_examples(const CloudFile& file, int64_t classes) {
  std::set<int64_t> labels;
  for (const CloudEntry& entry : file.entries()) labels.insert(entry.label);
  const int64_t missing = classes - static_cast<int64_t>(labels.size());
  if (missing == 0) return;
  int64_t first = 0;
  while (labels.count(first) != 0) ++first;
  print_note(concat(file.path(), ": ", missing, " of the ", classes, " classes ",
                    missing == 1 ? "has" : "have", " no example, the first being class ", first,
                    "; labels count from 0, and the highest is ", *labels.rbegin()));
}

LabelledClouds read_labelled(const CloudFile& file, int64_t channels, bool normalize,
                             Device device) {
  std::vector<int32_t> labels = read_labels(file);
  NetworkInfo model{};
  model.device = device;
  model.channels = channels;
  model.metadata.normalize = normalize;
  return {read_for_model(file, model), std::move(labels)};
}

std::unique_ptr<Trainer> make_trainer(const CloudFile& file, LabelledClouds data,
                                      const Recipe& recipe, const TrainerOptions& options,
                                      const Weights* initial) {
  try {
    return std::make_unique<Trainer>(std::move(data), recipe, options, initial);
  } catch (const CloudError& error) {
    file.refuse(error.cloud(), error.cause());
  } catch (const Error& error) {
    fail(file.path(), ": ", error.what());
  }
}

}  // namespace onecu
