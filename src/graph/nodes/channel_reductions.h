// Reductions of the last dimension of each row, which keeps a size of 1 so that it broadcasts.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/reductions.h"

namespace onecu {

class ChannelReductionOp : public Op {
 public:
  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return {inputs[0].rows, inputs[0].row.resized(-1, 1)};
  }
};

class ChannelSumOp : public ChannelReductionOp {
 public:
  const char* kind() const override { return "channel_sum"; }

  Operand forward(const Call& call) const override { return sum(call[0], -1).unsqueeze(-1); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [shape = call[0].shape()](const Operand& dy) -> Gradients {
              return {broadcast_to(dy.plain(), shape)};
            }};
  }
};

class ChannelMaxOp : public ChannelReductionOp {
 public:
  const char* kind() const override { return "channel_max"; }

  Operand forward(const Call& call) const override { return max(call[0], -1).unsqueeze(-1); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    const MaxResult maxima = max_with_index(x, -1);
    return {maxima.values.unsqueeze(-1),
            [shape = x.shape(), winners = maxima.indices](const Operand& dy) -> Gradients {
              return {max_backward(shape, -1, winners, dy.plain().squeeze(-1))};
            }};
  }
};

inline Value channel_sum(Value x) { return Graph::apply(std::make_shared<ChannelSumOp>(), {x}); }
inline Value channel_max(Value x) { return Graph::apply(std::make_shared<ChannelMaxOp>(), {x}); }

}  // namespace onecu
