#include "io/write_weights.h"

#include <cstdio>
#include <vector>

#include "core/thread_pool.h"
#include "io/folders.h"
#include "io/hdf5_writer.h"
#include "io/output_file.h"
#include "io/txt_weights.h"

namespace onecu {

void write_txt_weights(const std::string& folder, const MemoryWeights& weights) {
  make_folders(folder);
  const std::vector<std::string> names = weights.names();
  parallel_for(static_cast<int64_t>(names.size()), [&](int64_t index) {
    OutputFile file(concat(folder, "/", names[index], ".txt"));
    char line[32];
    for (const float value : weights.tensors.at(names[index]).values) {
      file.write(line, std::snprintf(line, sizeof(line), "%.18e\n", value));
    }
    file.commit();
  });
  const std::string metadata_path = concat(folder, "/", kMetadataFile);
  if (weights.remembered.empty()) {
    std::remove(metadata_path.c_str());  // It belongs to the weights that were just replaced.
    return;
  }
  OutputFile file(metadata_path);
  file.write(weights.remembered.to_text());
  file.commit();
}

void write_hdf5_weights(const std::string& path, const MemoryWeights& weights) {
  const bool has_metadata = !weights.remembered.empty();
  Hdf5Writer file(path, "onecu-weights", has_metadata ? 2 : 1);
  if (has_metadata) file.add_attribute("metadata", weights.remembered.to_text());
  for (const auto& tensor : weights.tensors) file.add_dataset(tensor.first, tensor.second);
  file.commit();
}

}  // namespace onecu
