#include "io/checkpoint_file.h"

#include <sstream>
#include <vector>

#include "io/hdf5_weights.h"
#include "io/hdf5_writer.h"

namespace onecu {
namespace {

constexpr const char* kCheckpointFormat = "onecu-checkpoint";
constexpr int kCheckpointVersion = 1;
constexpr double kMaxCheckpointStep = 1e15;

}  // namespace

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  Hdf5Writer file(path, kCheckpointFormat, kCheckpointVersion);
  std::string settings;
  for (const auto& setting : checkpoint.settings) {
    settings += concat(setting.first, "=", setting.second, "\n");
  }
  file.add_attribute("step", checkpoint.step);
  file.add_attribute("settings", settings);
  const ModelMetadata& metadata = checkpoint.state.remembered;
  if (!metadata.empty()) file.add_attribute("metadata", metadata.to_text());
  for (const auto& tensor : checkpoint.state.tensors) file.add_dataset(tensor.first, tensor.second);
  file.commit();
}

Checkpoint read_checkpoint(const std::string& path) {
  const Hdf5Object file = Hdf5Object::open_file(path, "a checkpoint of onecu train");
  std::string format;
  double version = 0;
  require(file.attribute("format").read_text(format) && format == kCheckpointFormat &&
              file.attribute("version").read_number(version),
          path, ": is not a checkpoint of onecu train");
  require(version == kCheckpointVersion, path, ": is a checkpoint of version ", version,
          ", and this onecu reads version ", kCheckpointVersion);

  double step = 0;
  std::string settings;
  std::vector<std::string> names;
  require(file.attribute("step").read_number(step) && step >= 0 && step <= kMaxCheckpointStep &&
              file.attribute("settings").read_text(settings) && file.list(names),
          path, ": is damaged");
  Checkpoint checkpoint;
  checkpoint.step = static_cast<int64_t>(step);
  std::istringstream lines(settings);
  for (std::string name; std::getline(lines, name, '=');) {
    std::getline(lines, checkpoint.settings[name]);
  }
  checkpoint.state.remembered = read_hdf5_metadata(file, path);
  for (const std::string& name : names) {
    checkpoint.state.tensors[name] = read_hdf5_tensor(file, name, concat(path, ": tensor ", name));
  }
  return checkpoint;
}

}  // namespace onecu
