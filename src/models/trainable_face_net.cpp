#include "models/trainable_face_net.h"

#include <cmath>
#include <string>

#include "ops/binary.h"
#include "ops/dropout.h"
#include "ops/random.h"
#include "ops/relu.h"

namespace onecu {
namespace {

constexpr int32_t kFacePoolWindow = 3, kFacePoolStride = 2;
constexpr float kMidGrey = 128;

// As PyTorch's modules start, but with no bias.
MemoryWeights fresh_face_layer(const Shape& shape, RandomKey key) {
  const float bound = 1 / std::sqrt(static_cast<float>(shape.product(1, shape.rank())));
  MemoryWeights weights;
  auto& tensors = weights.tensors;
  tensors["layer.weight"] = {uniform(shape, bound, key, Device::kCpu).to_vector(), {}};
  tensors["norm.weight"] = tensors["norm.running_var"] = {std::vector<float>(shape[0], 1), {}};
  tensors["norm.bias"] = tensors["norm.running_mean"] = {std::vector<float>(shape[0], 0), {}};
  if (shape.rank() == 2) tensors["layer.bias"] = tensors["norm.bias"];
  return weights;
}

void append_face_block(FaceGraph& graph, FaceOp op, const Tensor& weight, const Tensor& bias,
                       int32_t stride, bool pooled) {
  graph.append(op, {weight.to(Device::kCpu)}).stride = stride;
  graph.append(FaceOp::kAdd, {bias.to(Device::kCpu).reshape({1, bias.elements(), 1, 1})});
  FaceLayer& rectifier = graph.append(FaceOp::kMaxPool);
  rectifier.window = pooled ? kFacePoolWindow : 1;
  rectifier.stride = pooled ? kFacePoolStride : 1;
}

}  // namespace

TrainableFaceNet::TrainableFaceNet(const FaceArchitecture& architecture, int64_t people,
                                   RandomKey key, Device device)
    : architecture_(architecture),
      pool_(kFacePoolWindow, kFacePoolStride, Rounding::kCeil),
      grey_(full({1, kChannels, 1, 1}, -kMidGrey, device)) {
  const int64_t seen = architecture.crop - 2 * architecture.margin;
  Shape shape{1, kChannels, seen, seen};
  for (const FaceArchitecture::Convolution& layer : architecture.convolutions) {
    const Shape filters{layer.filters, shape[1], layer.size, layer.size};
    const Sliding sliding{{layer.stride, layer.stride}, {layer.pad, layer.pad}};
    const MemoryWeights weights = fresh_face_layer(filters, key.fork(0).fork(convolutions_.size()));
    convolutions_.emplace_back(weights, "layer", device, filters, sliding);
    image_norms_.emplace_back(weights, "norm", device);
    shape = conv2d_shape(shape, filters, sliding);
    if (layer.pooled) shape = max_pool2d_shape(shape, pool_.pooling);
  }
  for (size_t i = 0; i <= architecture.dense.size(); ++i) {
    const bool classifier = i == architecture.dense.size();
    const int64_t in = i == 0 ? shape.elements() : architecture.dense[i - 1];
    const int64_t out = classifier ? people : architecture.dense[i];
    const MemoryWeights weights = fresh_face_layer({out, in}, key.fork(1).fork(i));
    dense_.emplace_back(weights, "layer", device, in, out);
    if (!classifier) dense_norms_.emplace_back(weights, "norm", device);
  }
}

TrainableFaceNet::Pass TrainableFaceNet::forward(const Tensor& pixels, float dropout,
                                                 RandomKey key) const {
  Pass pass{{}, {}, std::vector<PooledImages>(convolutions_.size()), dropout, key, {}, {}};
  Tensor x = add(pixels, grey_);
  for (size_t i = 0; i < convolutions_.size(); ++i) {
    pass.inputs.push_back(x);
    pass.normalized.push_back(
        image_norms_[i].forward_training(convolutions_[i].forward(x), Activation::kRelu));
    x = pass.normalized.back().y;
    if (!architecture_.convolutions[i].pooled) continue;
    pass.pooled[i] = pool_.forward(x);
    x = pass.pooled[i].y;
  }
  x = x.reshape({x.size(0), x.shape().product(1, 4)});
  for (size_t i = 0; i < dense_norms_.size(); ++i) {
    pass.inputs.push_back(x);
    pass.normalized.push_back(
        dense_norms_[i].forward_training(dense_[i].forward(x), Activation::kRelu));
    pass.features = pass.normalized.back().y;
    x = onecu::dropout(pass.features, dropout, key.fork(i));
  }
  pass.inputs.push_back(x);
  pass.scores = dense_.back().forward(x);
  return pass;
}

void TrainableFaceNet::backward(const Pass& pass, const Tensor& score_gradient) const {
  const size_t first_dense = convolutions_.size();
  Tensor dy = dense_.back().backward(pass.inputs.back(), score_gradient);
  for (size_t i = dense_norms_.size(); i-- > 0;) {
    dy = dropout(dy, pass.dropout, pass.key.fork(i));
    dy = dense_norms_[i].backward(pass.normalized[first_dense + i], dy);
    dy = dense_[i].backward(pass.inputs[first_dense + i], dy);
  }
  for (size_t i = first_dense; i-- > 0;) {
    if (architecture_.convolutions[i].pooled) {
      dy = pool_.backward(pass.pooled[i], dy.reshape(pass.pooled[i].y.shape()));
    }
    dy = image_norms_[i].backward(pass.normalized[i], dy.reshape(pass.normalized[i].y.shape()));
    if (i > 0) dy = convolutions_[i].backward(pass.inputs[i], dy);
  }
  convolutions_[0].backward_parameters(pass.inputs[0], dy);
}

void TrainableFaceNet::list_parameters(ParameterList& list) {
  const auto list_all = [&](auto& layers, const char* name) {
    for (size_t i = 0; i < layers.size(); ++i) layers[i].list_parameters(list, concat(name, i + 1));
  };
  list_all(convolutions_, "conv");
  list_all(image_norms_, "conv_bn");
  list_all(dense_, "fc");
  list_all(dense_norms_, "fc_bn");
}

void TrainableFaceNet::set_momentum(float momentum) {
  for (BatchNorm2d& norm : image_norms_) norm.parameters.momentum = momentum;
  for (BatchNorm1d& norm : dense_norms_) norm.parameters.momentum = momentum;
}

FaceGraph TrainableFaceNet::graph() const {
  const int32_t crop = architecture_.crop;
  FaceGraph graph{"the trained network", kChannels, crop, crop, architecture_.dense.back(), {}, 0};
  graph.append(FaceOp::kAdd, {grey_.to(Device::kCpu)});
  graph.append(FaceOp::kPad).pad = -architecture_.margin;
  for (size_t i = 0; i < convolutions_.size(); ++i) {
    const FaceArchitecture::Convolution& layer = architecture_.convolutions[i];
    const Conv2d fused = convolutions_[i].fused_with(image_norms_[i]);
    if (layer.pad > 0) graph.append(FaceOp::kPad).pad = layer.pad;
    append_face_block(graph, FaceOp::kConv, fused.weight, fused.bias, layer.stride, layer.pooled);
  }
  for (size_t i = 0; i < dense_norms_.size(); ++i) {
    const Affine fused =
        fold_batch_norm({dense_[i].weight, dense_[i].bias}, dense_norms_[i].parameters);
    append_face_block(graph, FaceOp::kInnerProduct,
                      fused.weight.reshape({fused.out(), fused.in(), 1, 1}), fused.bias, 0, false);
  }
  return graph;
}

}  // namespace onecu
