#include "models/mlp.h"

#include <algorithm>

#include "ops/relu.h"
#include "ops/unary.h"

namespace onecu {

void require_mlp_widths(const MlpWidths& widths) {
  require(widths.size() >= 2, "a network needs at least two widths, its input's and its output's");
  for (const int64_t width : widths) {
    require(width >= 1 && width <= kMaxWidth, "a layer's width must be from 1 to ", kMaxWidth,
            ", not ", width);
  }
}

Mlp::Mlp(const Weights& weights, const MlpWidths& widths, Device device, MlpDropout dropout)
    : widths_(widths), dropout_(dropout) {
  require_mlp_widths(widths);
  for (const float share : {dropout.input, dropout.hidden}) {
    require(share >= 0 && share < 1, "dropout must be at least 0 and below 1, not ", share);
  }
  for (size_t layer = 0; layer + 1 < widths.size(); ++layer) {
    layers_.emplace_back(weights, layer_name(layer), device, widths[layer], widths[layer + 1]);
  }
}

Tensor Mlp::apply(size_t layer, const Tensor& x) const {
  return linear(x, {layers_[layer].weight, layers_[layer].bias},
                layer + 1 < layers_.size() ? Activation::kRelu : Activation::kNone);
}

Tensor Mlp::predict(const Tensor& x) const {
  Tensor y = x;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const float kept = 1 - dropout_.before(layer);
    y = apply(layer, kept < 1 ? broadcast_to(y, y.shape(), kept) : y);
  }
  return y;
}

double Mlp::squared_error(const Tensor& x, const Tensor& targets) const {
  constexpr int64_t kRowsAtOnce = 4096;
  const int64_t rows = x.size(0);
  require(targets.shape() == Shape{rows, widths_.back()}, "targets ", targets.shape(),
          " do not suit ", rows, " rows of ", widths_.back(), " outputs");
  const Tensor parts({ceil_div(rows, kRowsAtOnce)}, device());
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - first);
    const Tensor errors = predict(x.slice(first, count));
    sub_(errors, targets.slice(first, count));
    square_(errors);
    parts.slice(first / kRowsAtOnce, 1).copy_from_async(sum(sum(errors, 0)).flatten());
  }
  double total = 0;
  for (const float part : parts.to_vector()) total += part;
  return total;
}

std::vector<DropoutMask> Mlp::dropout_masks(RandomKey key, int64_t first_row) const {
  std::vector<DropoutMask> each;
  each.reserve(layers_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    each.push_back({dropout_.before(layer), key.fork(layer), first_row});
  }
  return each;
}

Mlp::Pass Mlp::forward(const Tensor& x, const std::vector<DropoutMask>& dropout_masks) const {
  Pass pass{{}, x};
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    pass.inputs.push_back(unscaled_dropout(pass.output, dropout_masks[layer]));
    pass.output = apply(layer, pass.inputs.back());
  }
  return pass;
}

void Mlp::backward(const Pass& pass, Tensor gradient,
                   const std::function<void(size_t layer)>& queued) const {
  for (size_t layer = layers_.size(); layer-- > 0;) {
    const Linear& linear = layers_[layer];
    linear_backward_weight(pass.inputs[layer], gradient, linear.weight_gradient);
    sum_into(linear.bias_gradient, gradient, 0);
    queued(layer);
    if (layer == 0) return;
    // An omitted value is zero, so the ReLU's gate stops its gradient too.
    gradient = relu_backward(pass.inputs[layer], linear_backward_input(gradient, linear.weight));
  }
}

void Mlp::list_parameters(ParameterList& list) {
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    layers_[layer].list_parameters(list, layer_name(layer));
  }
}

}  // namespace onecu
