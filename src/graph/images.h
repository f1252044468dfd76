// Images in a graph. They have a row of [channels, height, width] for each sample.
#pragma once

#include <cstdint>
#include <utility>

#include "graph/graph.h"
#include "ops/images/image_frame.h"

namespace onecu {

// The shape of a batch of one such image. Throws, in the name of `op`, if `x` holds no images.
inline Shape one_image(const char* op, const ValueType& x) {
  require(x.per_sample() && x.row.rank() == 3, op,
          ": takes images of [channels, height, width], not rows of shape ", x.row);
  return x.shape(1);
}

// The type of the images in a batch of shape `batch`.
inline ValueType image_type(const Shape& batch) { return {RowSpace::kSamples, batch.removed(0)}; }

// For an op that treats each image alone, and so also takes several for each sample, such as one
// for each time step: the type that `x` would have with just one.
inline ValueType one_for_each_sample(const ValueType& x) { return {x.rows.unit, x.row}; }

// An input as pictures are decoded: bytes [samples, height, width, channels].
struct PackedImageBytes : PackedValue {
  explicit PackedImageBytes(TensorOf<uint8_t> interleaved) : bytes(std::move(interleaved)) {}
  Tensor unpack() const override { return to_planar(bytes); }
  const void* address() const override { return bytes.data(); }

  TensorOf<uint8_t> bytes;
};

}  // namespace onecu
