#include "convert/seeta_shapes.h"

#include <algorithm>
#include <cmath>

namespace onecu {
namespace {

// For one face. VIPLFaceNet has 1.2 million values and 0.43 billion multiply-adds.
constexpr double kMostFaceValues = 1 << 28;
constexpr double kMostFaceWork = 1e11;

Shape convolved_face_shape(const SeetaLayer& layer, const Shape& in) {
  const Shape& filters = layer.blobs[0].shape();
  require(layer.stride >= 1, "Conv has a stride of ", layer.stride);
  require(filters[1] == in[1] && filters[2] <= in[2] && filters[3] <= in[3], "Conv's filters ",
          filters, " do not fit its input ", in);
  return {1, filters[0], (in[2] - filters[2]) / layer.stride + 1,
          (in[3] - filters[3]) / layer.stride + 1};
}

Shape pooled_face_shape(const SeetaLayer& layer, const Shape& in) {
  const int64_t window = layer.window, stride = layer.stride;
  require(window >= 1 && stride >= 1 && window - stride < std::min(in[2], in[3]) &&
              std::max(window, stride) <= 2 * std::max(in[2], in[3]) + 2,
          "MaxPooling's window of ", window, " and stride of ", stride, " do not fit its input ",
          in);
  const auto pooled = [&](int dim) { return (in[dim] - window + 2 * stride - 1) / stride; };
  return {1, in[1], pooled(2), pooled(3)};
}

void require_one_for_each_channel(const char* what, const Tensor& blob, const Shape& in) {
  require(blob.size(1) == in[1] && blob.elements() == in[1], what, " ", blob.shape(),
          " is not one value for each channel of ", in);
}

Shape face_layer_shape(const SeetaLayer& layer, const std::vector<Shape>& shapes) {
  const Shape& in = shapes[layer.inputs[0]];
  switch (layer.op) {
    case SeetaOp::kConv:
      return convolved_face_shape(layer, in);
    case SeetaOp::kMaxPool:
      return pooled_face_shape(layer, in);
    case SeetaOp::kInnerProduct:
      require(layer.blobs[0].shape().product(1, 4) == in.elements(), "InnerProduct's weights ",
              layer.blobs[0].shape(), " do not fit its input ", in);
      return {1, layer.blobs[0].size(0), 1, 1};
    case SeetaOp::kPad: {
      const int64_t growth = 2 * int64_t{layer.pad};
      require(std::min(in[2], in[3]) + growth > 0, "Pad of ", layer.pad, " leaves nothing of ", in);
      return {1, in[1], in[2] + growth, in[3] + growth};
    }
    case SeetaOp::kLinearWarp:
    case SeetaOp::kBicubicWarp:
      require(shapes[layer.inputs[1]].elements() == 6, "SpatialTransform's second input ",
              shapes[layer.inputs[1]], " is not six values");
      require(layer.height >= 1 && layer.width >= 1, "SpatialTransform's new size is empty");
      require(!layer.takes_bytes || layer.inputs[0] == 0,
              "SpatialTransform has is_mat_data, but its input is not the picture");
      return {1, in[1], layer.height, layer.width};
    case SeetaOp::kBias:
      require_one_for_each_channel("BiasAdder's blob", layer.blobs[0], in);
      break;
    case SeetaOp::kNorm:
      require_one_for_each_channel("Bn's mean", layer.blobs[0], in);
      require_one_for_each_channel("Bn's variance", layer.blobs[1], in);
      break;
    case SeetaOp::kAdd:
      for (int dim = 0; dim < 4; ++dim) {
        require(layer.blobs[0].size(dim) == 1 || layer.blobs[0].size(dim) == in[dim],
                "Eltwise cannot add ", layer.blobs[0].shape(), " to ", in);
      }
      break;
    case SeetaOp::kScale:
    case SeetaOp::kClamp:
      break;
  }
  return in;
}

// Roughly, for each value of the result.
double face_layer_work(const SeetaLayer& layer) {
  if (layer.op == SeetaOp::kMaxPool) return std::pow(layer.window, 2);
  const bool weighted = layer.op == SeetaOp::kConv || layer.op == SeetaOp::kInnerProduct;
  return weighted ? static_cast<double>(layer.blobs[0].shape().product(1, 4)) : 1;
}

}  // namespace

std::vector<Shape> seeta_value_shapes(const SeetaModel& model) {
  std::vector<Shape> shapes{{1, model.channels, model.height, model.width}};
  auto values = static_cast<double>(shapes[0].elements());
  double work = 0;
  for (const SeetaLayer& layer : model.layers) {
    try {
      const Shape out = face_layer_shape(layer, shapes);
      const double own = static_cast<double>(out[1]) * out[2] * out[3];
      values += own;
      work += own * face_layer_work(layer);
      require(values <= kMostFaceValues && work <= kMostFaceWork, "its output ", out,
              " takes a face over the limit of 2^28 values or 10^11 multiply-adds");
      shapes.push_back(out);
    } catch (const Error& error) {
      fail(model.origin, ": layer ", shapes.size(), ": ", error.what());
    }
  }
  require(shapes[model.output].elements() == model.feature_size, model.origin,
          ": the header gives ", model.feature_size, " features, but the network gives ",
          shapes[model.output].elements());
  return shapes;
}

}  // namespace onecu
