// HDF5 inflates on one thread. This reads a dataset's chunks as they are stored, so that any thread
// can inflate them later.
#pragma once

#include <cstdint>
#include <vector>

#include "io/hdf5_object.h"

namespace onecu {

// Takes only [rows, columns] of native floats or doubles, with every chunk written and gzip as the
// one filter. For anything else, and for damage, it returns false: let HDF5 read that.
class GzipTable {
 public:
  bool read(const Hdf5Object& dataset);

  // Gives the first `columns` columns. Calls nothing of HDF5's.
  bool inflate(int64_t columns, float* values) const;

 private:
  struct Chunk {
    hsize_t origin[2];
    std::vector<unsigned char> bytes;
  };

  template <class T>
  bool inflate_as(int64_t columns, float* values) const;

  std::vector<int64_t> shape_;
  hsize_t chunk_shape_[2] = {};
  bool doubles_ = false;
  std::vector<Chunk> chunks_;
};

}  // namespace onecu
