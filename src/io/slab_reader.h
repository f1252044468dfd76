// Reads a cloud file a few clouds at a time, so that host memory does not grow with the file.
#pragma once

#include <cstdint>
#include <vector>

#include "io/cloud_file.h"

namespace onecu {

enum class Coordinates {
  kAsStored,
  // xyz centred on its mean and scaled to a largest norm of 1, in float64 so that survey
  // coordinates survive. Identical points become zeros.
  kUnitSphere,
};

class SlabReader {
 public:
  // `file` must outlive the reader.
  SlabReader(const CloudFile& file, int64_t channels, Coordinates coordinates, Memory memory);

  // The first cloud of the next slab.
  int64_t position() const { return position_; }
  bool done() const { return position_ == file_.count(); }

  // At least one whole cloud. The next call overwrites the points.
  Clouds next();

 private:
  void read_cloud(int64_t cloud, float* values);

  const CloudFile& file_;
  Coordinates coordinates_;
  Tensor space_;
  std::vector<double> precise_;
  int64_t position_ = 0;
};

}  // namespace onecu
