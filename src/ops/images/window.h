// How a window moves over images, which are [batch, channels, height, width].
#pragma once

#include <algorithm>
#include <cstdint>
#include <ostream>

#include "core/shape.h"

namespace onecu {

// The ops on images index with 32 bits. This bounds each tensor, padding included.
constexpr int64_t kMostImageElements = 2000000000;

struct Size2d {
  int64_t height, width;

  friend std::ostream& operator<<(std::ostream& out, const Size2d& size) {
    return out << size.height << " x " << size.width;
  }
};

struct Sliding {
  Size2d stride{1, 1};
  Size2d padding{0, 0};  // On each side.
};

inline void require_indexable(const char* op, const Shape& shape) {
  double elements = 1;
  for (int dim = 0; dim < shape.rank(); ++dim) elements *= std::max<int64_t>(shape[dim], 1);
  require(elements <= kMostImageElements, op, ": ", shape, " has more than ", kMostImageElements,
          " elements");
}

// Throws unless `images` and `sliding` make sense. Returns the padded size of an image.
inline Size2d padded_size(const char* op, const Shape& images, const Sliding& sliding) {
  require(images.rank() == 4 && images[1] > 0 && images[2] > 0 && images[3] > 0, op,
          ": input must be [batch, channels, height, width], not ", images);
  require_indexable(op, images);
  const auto within = [](Size2d size, int64_t least) {
    return std::min(size.height, size.width) >= least &&
           std::max(size.height, size.width) <= kMostImageElements;
  };
  require(within(sliding.stride, 1), op, ": the stride cannot be ", sliding.stride);
  require(within(sliding.padding, 0), op, ": the padding cannot be ", sliding.padding);
  const Size2d padded{images[2] + 2 * sliding.padding.height,
                      images[3] + 2 * sliding.padding.width};
  require_indexable(op, {images[0], images[1], padded.height, padded.width});
  return padded;
}

}  // namespace onecu
