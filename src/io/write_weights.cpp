#include "io/write_weights.h"

#include <cstdio>
#include <memory>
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
  const std::string metadata_path = concat(folder, "/", kMetadataFile);

  // Every byte is written before any file is replaced, so a full disk leaves the older set whole.
  std::vector<std::unique_ptr<OutputFile>> files(names.size());
  parallel_for(static_cast<int64_t>(names.size()), [&](int64_t index) {
    files[index] = std::make_unique<OutputFile>(concat(folder, "/", names[index], ".txt"));
    char line[32];
    for (const float value : weights.tensors.at(names[index]).values) {
      files[index]->write(line, std::snprintf(line, sizeof(line), "%.18e\n", value));
    }
    files[index]->close();
  });
  if (!weights.remembered.empty()) {
    files.push_back(std::make_unique<OutputFile>(metadata_path));
    files.back()->write(weights.remembered.to_text());
    files.back()->close();
  }

  const std::string marker_path = concat(folder, "/", kIncompleteMarker);
  OutputFile(marker_path).commit();
  for (const auto& file : files) file->commit();
  // The metadata of the weights that were just replaced.
  if (weights.remembered.empty()) std::remove(metadata_path.c_str());
  require(std::remove(marker_path.c_str()) == 0, marker_path, ": cannot be removed");
}

void write_hdf5_weights(const std::string& path, const MemoryWeights& weights) {
  const bool has_metadata = !weights.remembered.empty();
  Hdf5Writer file(path, "onecu-weights", has_metadata ? 2 : 1);
  if (has_metadata) file.add_attribute("metadata", weights.remembered.to_text());
  for (const auto& tensor : weights.tensors) file.add_dataset(tensor.first, tensor.second);
  file.commit();
}

}  // namespace onecu
