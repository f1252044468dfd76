#pragma once

#include <memory>
#include <string>

#include "io/hdf5_weights.h"
#include "io/input_file.h"
#include "io/txt_weights.h"

namespace onecu {

// `path` is a txt folder or an HDF5 file.
inline std::unique_ptr<Weights> open_weights(const std::string& path) {
  if (is_folder(path)) return std::make_unique<TxtWeights>(path);
  return std::make_unique<Hdf5Weights>(path);
}

}  // namespace onecu
