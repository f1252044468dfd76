#pragma once

#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/column_choice.h"

namespace onecu {

class ColumnsOp : public Op {
 public:
  ColumnsOp(std::vector<int32_t> columns, int64_t width, Device device)
      : taken(std::move(columns)), width_(width), choice_(taken, width, device) {}

  const char* kind() const override { return "columns"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return {inputs[0].rows, {static_cast<int64_t>(taken.size())}};
  }

  Operand forward(const Call& call) const override {
    const Tensor x = call[0];
    return choice_.take(x.reshape({x.size(0), width_}));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [this, shape = call[0].shape()](const Operand& dy) -> Gradients {
              return {choice_.backward(dy.plain()).reshape(shape)};
            }};
  }

  const std::vector<int32_t> taken;

 private:
  int64_t width_;
  ColumnChoice choice_;
};

// The listed elements of each row, as a vector.
inline Value columns(Value x, std::vector<int32_t> taken) {
  return Graph::apply(std::make_shared<ColumnsOp>(std::move(taken), x.width(), x.device()), {x});
}

// `count` of them, from `first` on.
inline Value columns(Value x, int32_t first, int32_t count) {
  std::vector<int32_t> taken(count);
  std::iota(taken.begin(), taken.end(), first);
  return columns(x, std::move(taken));
}

}  // namespace onecu
