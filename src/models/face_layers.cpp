#include "models/face_layers.h"

#include <algorithm>
#include <cmath>

#include "ops/binary.h"
#include "ops/clamp.h"
#include "ops/conv2d.h"
#include "ops/fill.h"
#include "ops/images/image_frame.h"
#include "ops/images/warp.h"
#include "ops/linear.h"
#include "ops/max_pool2d.h"
#include "ops/relu.h"

namespace onecu {
namespace {

// Caffe's BatchNorm stores sums, and the count to divide them by.
void absorb_caffe_norm(ChannelMap& map, const FaceLayer& layer) {
  const double count = layer.blobs[2].data()[0];
  const double factor = count > 0 ? 1 / count : static_cast<double>(count < 0);
  const double epsilon = count == 0 ? std::max(layer.epsilon, 1e-5F) : layer.epsilon;
  for (size_t c = 0; c < map.scale.size(); ++c) {
    const double deviation = std::sqrt(factor * layer.blobs[1].data()[c] + epsilon);
    map.scale[c] = static_cast<float>(map.scale[c] / deviation);
    map.shift[c] =
        static_cast<float>((map.shift[c] - factor * layer.blobs[0].data()[c]) / deviation);
  }
}

// SeetaFace's maximum starts at 0, so the zeros that complete the last windows change nothing.
Tensor pool_from_zero(const Tensor& x, int64_t window, int64_t stride, Size2d out) {
  if (window == 1 && stride == 1) return relu(x);
  const Size2d reach{(out.height - 1) * stride + window, (out.width - 1) * stride + window};
  const bool whole = reach.height == x.size(2) && reach.width == x.size(3);
  const Pooling pooling{{window, window}, {{stride, stride}, {0, 0}}, Rounding::kFloor};
  return relu(max_pool2d(whole ? x : reframe(x, 0, reach), pooling).y);
}

}  // namespace

bool ChannelMap::absorb(const FaceLayer& layer) {
  if (layer.op == FaceOp::kNorm) {
    absorb_caffe_norm(*this, layer);
  } else if (layer.op == FaceOp::kScale) {
    for (size_t c = 0; c < scale.size(); ++c) scale[c] *= layer.scale, shift[c] *= layer.scale;
  } else if (layer.op == FaceOp::kBias || layer.op == FaceOp::kAdd) {
    const Tensor& blob = layer.blobs[0];
    if (blob.elements() != blob.size(1)) return false;
    for (size_t c = 0; c < shift.size(); ++c) shift[c] += blob.data()[c % blob.elements()];
  } else {
    return false;
  }
  return true;
}

BatchNormParameters ChannelMap::on(Device device) const {
  const Shape shape{static_cast<int64_t>(scale.size())};
  return {Tensor::from_vector(scale, shape, device), Tensor::from_vector(shift, shape, device),
          zeros(shape, device), ones(shape, device), 0};
}

PlainFaceLayer plain_face_layer(const FaceLayer& layer, const Shape& in, const Shape& out,
                                Device device) {
  using In = const Tensor&;
  ChannelMap map(in[1]);
  if (map.absorb(layer)) return [norm = map.on(device)](In x, In) { return batch_norm(x, norm); };
  const Tensor blob = layer.blobs.empty() ? Tensor() : layer.blobs[0].to(device);
  const Size2d size{out[2], out[3]};
  const int64_t stride = layer.stride;
  switch (layer.op) {
    case FaceOp::kConv:
      return [=](In x, In) { return conv2d(x, blob, {}, {{stride, stride}, {0, 0}}); };
    case FaceOp::kInnerProduct: {
      const Affine affine{blob.reshape({out[1], in.elements()}), zeros({out[1]}, device)};
      return [=](In x, In) {
        return linear(x.reshape({x.size(0), affine.in()}), affine)
            .reshape(out.resized(0, x.size(0)));
      };
    }
    case FaceOp::kPad:
      return [=, pad = layer.pad](In x, In) { return reframe(x, pad, size); };
    case FaceOp::kMaxPool:
      return
          [=, window = layer.window](In x, In) { return pool_from_zero(x, window, stride, size); };
    case FaceOp::kClamp:
      return
          [lower = layer.lower, upper = layer.upper](In x, In) { return clamp(x, lower, upper); };
    case FaceOp::kLinearWarp:
      return [=](In x, In transforms) { return warp(x, transforms, size, Sampling::kLinear); };
    case FaceOp::kBicubicWarp:
      return [=](In x, In transforms) { return warp(x, transforms, size, Sampling::kBicubic); };
    default:  // An addition that differs within a channel.
      return [=](In x, In) { return add(x, blob); };
  }
}

}  // namespace onecu
