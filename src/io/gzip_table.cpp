#include "io/gzip_table.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

namespace onecu {
namespace {

using Uncompress = int (*)(void* to, unsigned long* to_bytes, const void* from,
                           unsigned long bytes);

// zlib is not on the course's link line, but HDF5 brings it into the process.
Uncompress zlib_uncompress() {
  static const auto function = reinterpret_cast<Uncompress>(dlsym(RTLD_DEFAULT, "uncompress"));
  return function;
}

}  // namespace

bool GzipTable::read(const Hdf5Object& dataset) {
#if H5_VERSION_GE(1, 10, 3)
  constexpr hsize_t kMaxChunkValues = hsize_t{1} << 22;
  const Hdf5Object layout(H5Dget_create_plist(dataset.id()));
  const Hdf5Object type(H5Dget_type(dataset.id()));
  doubles_ = H5Tequal(type.id(), H5T_NATIVE_DOUBLE) > 0;
  if (zlib_uncompress() == nullptr || !dataset.numeric_shape(shape_) || shape_.size() != 2 ||
      !(doubles_ || H5Tequal(type.id(), H5T_NATIVE_FLOAT) > 0) ||
      H5Pget_nfilters(layout.id()) != 1 ||
      H5Pget_filter2(layout.id(), 0, nullptr, nullptr, nullptr, 0, nullptr, nullptr) !=
          H5Z_FILTER_DEFLATE ||
      H5Pget_chunk(layout.id(), 2, chunk_shape_) != 2) {
    return false;
  }
  const hsize_t chunk_values = chunk_shape_[0] * chunk_shape_[1];
  if (chunk_values == 0 || chunk_values > kMaxChunkValues) return false;
  for (hsize_t row = 0; row < static_cast<hsize_t>(shape_[0]); row += chunk_shape_[0]) {
    for (hsize_t column = 0; column < static_cast<hsize_t>(shape_[1]); column += chunk_shape_[1]) {
      Chunk chunk{{row, column}, {}};
      hsize_t bytes = 0;
      if (H5Dget_chunk_storage_size(dataset.id(), chunk.origin, &bytes) < 0 || bytes == 0 ||
          bytes > 2 * kMaxChunkValues * sizeof(double)) {
        return false;
      }
      chunk.bytes.resize(bytes);
      uint32_t skipped_filters = 0;
#if H5_VERSION_GE(2, 0, 0)
      const auto read_chunk = H5Dread_chunk1;
#else
      const auto read_chunk = H5Dread_chunk;
#endif
      if (read_chunk(dataset.id(), H5P_DEFAULT, chunk.origin, &skipped_filters,
                     chunk.bytes.data()) < 0 ||
          skipped_filters != 0) {
        return false;
      }
      chunks_.push_back(std::move(chunk));
    }
  }
  return true;
#else
  return false;
#endif
}

bool GzipTable::inflate(int64_t columns, float* values) const {
  if (columns > shape_[1]) return false;
  return doubles_ ? inflate_as<double>(columns, values) : inflate_as<float>(columns, values);
}

template <class T>
bool GzipTable::inflate_as(int64_t columns, float* values) const {
  const auto height = static_cast<int64_t>(chunk_shape_[0]);
  const auto width = static_cast<int64_t>(chunk_shape_[1]);
  std::vector<T> plain(height * width);
  for (const Chunk& chunk : chunks_) {
    unsigned long bytes = plain.size() * sizeof(T);
    if (zlib_uncompress()(plain.data(), &bytes, chunk.bytes.data(), chunk.bytes.size()) != 0 ||
        bytes != plain.size() * sizeof(T)) {
      return false;
    }
    const auto top = static_cast<int64_t>(chunk.origin[0]);
    const auto left = static_cast<int64_t>(chunk.origin[1]);
    for (int64_t column = left; column < std::min(left + width, columns); ++column) {
      for (int64_t row = top; row < std::min(top + height, shape_[0]); ++row) {
        values[row * columns + column] =
            static_cast<float>(plain[(row - top) * width + column - left]);
      }
    }
  }
  return true;
}

}  // namespace onecu
