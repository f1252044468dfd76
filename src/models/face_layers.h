// What each layer of a FaceGraph means, in plain fp32 ops. face_value_shapes has checked it.
#pragma once

#include <functional>
#include <vector>

#include "core/face_graph.h"
#include "ops/batch_norm.h"

namespace onecu {

// y = scale x + shift, in each channel.
struct ChannelMap {
  explicit ChannelMap(int64_t channels) : scale(channels, 1), shift(channels, 0) {}

  // Follows it with `layer`, if that is such a map too.
  bool absorb(const FaceLayer& layer);

  BatchNormParameters on(Device device) const;

  std::vector<float> scale, shift;
};

// Its second argument is the layer's last input, which only a warp reads.
using PlainFaceLayer = std::function<Tensor(const Tensor&, const Tensor&)>;

// Puts the layer's blobs on `device`. The shapes are those of its first input and its output.
PlainFaceLayer plain_face_layer(const FaceLayer& layer, const Shape& in, const Shape& out,
                                Device device);

}  // namespace onecu
