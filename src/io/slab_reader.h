// Reads a cloud file a few clouds at a time, so that host memory does not grow with the file.
#pragma once

#include <cstdint>
#include <vector>

#include "io/cloud_file.h"

namespace onecu {

enum class CoordinateFrame {
  kAsStored,
  kUnitSphere,  // See core/unit_sphere.h.
};

class SlabReader {
 public:
  // `file` must outlive the reader.
  SlabReader(const CloudFile& file, int64_t channels, CoordinateFrame coordinates, Memory memory);

  // Before the first slab: leaves out all but `count` clouds from `first` on.
  void keep_only(int64_t first, int64_t count) {
    position_ = first;
    end_ = first + count;
  }

  // The first cloud of the next slab.
  int64_t position() const { return position_; }
  bool done() const { return position_ == end_; }

  // At least one whole cloud. The next call overwrites the points.
  Clouds next();

 private:
  void read_normalized(int64_t cloud, float* values);

  const CloudFile& file_;
  CoordinateFrame coordinates_;
  Tensor space_;
  std::vector<double> precise_;
  int64_t position_ = 0;
  int64_t end_ = file_.count();
};

}  // namespace onecu
