#include "cli/training_input.h"

#include <utility>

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

}  // namespace

int64_t training_channels(const CloudFile& file) {
  constexpr int64_t kMaxTrainedChannels = 64;
  require(file.channels() <= kMaxTrainedChannels, file.path(), ": has ", file.channels(),
          " channels, and the limit is ", kMaxTrainedChannels,
          "; are its points stored as [3, N]?");
  return file.channels();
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
