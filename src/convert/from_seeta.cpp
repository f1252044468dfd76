#include "convert/from_seeta.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "convert/seeta_shapes.h"
#include "graph/nodes/add_constant.h"
#include "graph/nodes/channel_affine.h"
#include "graph/nodes/clamp.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/pad2d.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/reshape.h"
#include "graph/nodes/warp.h"

namespace onecu {
namespace {

// A Conv's or an InnerProduct's blob as NAME.weight. Linear needs a bias too, which is zero.
class SeetaLayerWeights : public Weights {
 public:
  SeetaLayerWeights(const SeetaLayer& layer, std::string name)
      : layer_(layer), name_(std::move(name)) {}

  bool contains(const std::string& name) const override {
    return name == name_ + ".weight" ||
           (name == name_ + ".bias" && layer_.op == SeetaOp::kInnerProduct);
  }
  StoredTensor read(const std::string& name) const override {
    const Tensor& blob = layer_.blobs[0];
    if (name == name_ + ".bias") return {std::vector<float>(blob.size(0), 0), {}};
    return {{blob.data(), blob.data() + blob.elements()}, {}};
  }
  std::vector<std::string> names() const override {
    if (contains(name_ + ".bias")) return {name_ + ".bias", name_ + ".weight"};
    return {name_ + ".weight"};
  }
  ModelMetadata metadata() const override { return {}; }
  std::string origin() const override { return name_; }

 private:
  const SeetaLayer& layer_;
  std::string name_;
};

// Caffe's BatchNorm stores sums, and the count to divide them by.
Value caffe_batch_norm(Value x, const SeetaLayer& layer) {
  const double count = layer.blobs[2].data()[0];
  const double factor = count > 0 ? 1 / count : static_cast<double>(count < 0);
  const double epsilon = count == 0 ? std::max(layer.epsilon, 1e-5F) : layer.epsilon;
  std::vector<ChannelMap> maps(x.type().row[0]);
  for (size_t c = 0; c < maps.size(); ++c) {
    maps[c].shift = -factor * layer.blobs[0].data()[c];
    maps[c].divisor = std::sqrt(factor * layer.blobs[1].data()[c] + epsilon);
  }
  return channel_affine(x, maps);
}

// A bias of each channel can join a convolution's epilogue, and a constant its prologue. So what is
// added to the picture itself is always a constant.
Value seeta_addition(Value x, const SeetaLayer& layer) {
  const Tensor& blob = layer.blobs[0];
  if (layer.inputs[0] == 0 || blob.elements() != blob.size(1)) return add_constant(x, blob);
  std::vector<ChannelMap> maps(x.type().row[0]);
  for (size_t c = 0; c < maps.size(); ++c) maps[c].shift = blob.data()[c % blob.elements()];
  return channel_affine(x, maps);
}

// SeetaFace's maximum starts at 0, so it is a ReLU too. Unlike PyTorch it keeps a last window that
// lies wholly outside the image, and zeros are padded on for that one.
Value seeta_pooling(Value x, const SeetaLayer& layer, const Shape& in, const Shape& out) {
  const int64_t window = layer.window, stride = layer.stride;
  if (window == 1 && stride == 1) return relu(x);
  x = reshape(x, in.removed(0));
  const auto last_start = [&](int dim) { return (out[dim] - 1) * stride; };
  if (last_start(2) >= in[2] || last_start(3) >= in[3])
    x = pad2d(x, 0, {last_start(2) + window - in[2], last_start(3) + window - in[3]});
  return relu(max_pool2d(x, window, stride, Rounding::kCeil));
}

// `in` and `out` are the file's shapes. An InnerProduct's [outputs, 1, 1] is a vector in the graph,
// until a layer needs it as an image.
Value seeta_layer_value(const SeetaLayer& layer, const std::string& name,
                        const std::vector<Value>& values, const Shape& in, const Shape& out) {
  const Value x = values[layer.inputs[0]];
  const auto image = [&] { return reshape(x, in.removed(0)); };
  const SeetaLayerWeights weights(layer, name);
  const Scope scope = Scope(weights)[name];
  switch (layer.op) {
    case SeetaOp::kConv: {
      const Size2d kernel{layer.blobs[0].size(2), layer.blobs[0].size(3)};
      return conv2d(scope, image(), out[1], kernel, {{layer.stride, layer.stride}, {0, 0}});
    }
    case SeetaOp::kInnerProduct:
      return linear(scope, flatten(x), out[1]);
    case SeetaOp::kPad:
      return pad2d(image(), layer.pad).named(scope);
    case SeetaOp::kMaxPool:
      return seeta_pooling(x, layer, in, out).named(scope);
    case SeetaOp::kBias:
    case SeetaOp::kAdd:
      return seeta_addition(x, layer).named(scope);
    case SeetaOp::kNorm:
      return caffe_batch_norm(x, layer).named(scope);
    case SeetaOp::kScale:
      return channel_affine(x, std::vector<ChannelMap>(in[1], {layer.scale, 0, 1})).named(scope);
    case SeetaOp::kClamp:
      return clamp(x, layer.lower, layer.upper).named(scope);
    case SeetaOp::kLinearWarp:
    case SeetaOp::kBicubicWarp:
      break;
  }
  const Sampling sampling =
      layer.op == SeetaOp::kLinearWarp ? Sampling::kLinear : Sampling::kBicubic;
  return warp(image(), values[layer.inputs[1]], {out[2], out[3]}, sampling).named(scope);
}

}  // namespace

Graph from_seeta(const SeetaModel& model, Device device) {
  const std::vector<Shape> shapes = seeta_value_shapes(model);
  require_usable(device);
  Graph graph(device);
  std::vector<Value> values{graph.input(shapes[0].removed(0))};
  for (const SeetaLayer& layer : model.layers) {
    const size_t number = values.size();
    try {
      values.push_back(seeta_layer_value(layer, concat("layer", number), values,
                                         shapes[layer.inputs[0]], shapes[number]));
    } catch (const Error& error) {
      fail(model.origin, ": layer ", number, ": ", error.what());
    }
  }
  graph.add_output("features", flatten(values[model.output]));
  return graph;
}

}  // namespace onecu
