// One training step's pass through a Block, in plain fp32. Constructing it is the forward pass; it
// keeps what the backward pass needs.
#pragma once

#include "core/side_stream.h"
#include "layers/block.h"
#include "ops/binary.h"

namespace onecu {

template <class Layer>
class BlockStep {
 public:
  // `x` is [rows, in]. `dropout_mask`, if defined, multiplies the layer's output.
  BlockStep(const Block<Layer>& block, const Tensor& x, const Recorder& record,
            const Tensor& dropout_mask = {})
      : block_(block), record_(record), x_(x), mask_(dropout_mask) {
    const BlockNames& names = block.names();
    Tensor z =
        linear(x, {block.layer.weight, block.layer.bias}, Activation::kNone, SumOrder::kFastest);
    record(block.prefix(), names.layer, z);
    if (mask_.defined()) z = mul(z, mask_);
    // The ReLU is part of the BatchNorm's kernel, unless somebody wants to see between them.
    normalized_ =
        block.norm.forward_training(z, separate_relu() ? Activation::kNone : block.activation());
    record(block.prefix(), names.norm, normalized_.y);
    if (separate_relu()) record(block.prefix(), names.relu, Relu::forward(normalized_.y));
  }

  const Tensor& output() const { return normalized_.y; }

  // Writes the parameters' gradients, and returns that of the input.
  Tensor backward(Tensor dy) const {
    const BlockNames& names = block_.names();
    if (separate_relu())
      dy = Relu::backward(output(), record_.gradient(block_.prefix(), names.relu, dy));
    dy = block_.norm.backward(normalized_, record_.gradient(block_.prefix(), names.norm, dy));
    if (mask_.defined()) dy = mul(dy, mask_);
    record_.gradient(block_.prefix(), names.layer, dy);
    on_side_stream({x_, dy}, [&] {
      linear_backward_weight(x_, dy, block_.layer.weight_gradient);
      // With no dropout between, the BatchNorm takes the bias away, and its gradient stays zero.
      if (mask_.defined()) sum_into(block_.layer.bias_gradient, dy, 0);
    });
    return linear_backward_input(dy, block_.layer.weight);
  }

 private:
  bool separate_relu() const { return record_.on() && block_.activation() == Activation::kRelu; }

  const Block<Layer>& block_;
  const Recorder& record_;
  Tensor x_;
  Tensor mask_;
  NormalizedBatch normalized_;
};

}  // namespace onecu
