#pragma once

#include <memory>
#include <vector>

#include "graph/images.h"
#include "ops/images/avg_pool2d.h"

namespace onecu {

class AvgPool2dOp : public Op {
 public:
  explicit AvgPool2dOp(const Pooling& how) : pooling(how) {}

  const char* kind() const override { return "avg_pool2d"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return image_type(max_pool2d_shape(one_image(kind(), inputs[0]), pooling));
  }

  Operand forward(const Call& call) const override { return avg_pool2d(call[0], pooling); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [this, input = call[0].shape()](const Operand& dy) -> Gradients {
              return {avg_pool2d_backward(input, dy.plain(), pooling)};
            }};
  }

  const Pooling pooling;
};

// torch.nn.AvgPool2d, which counts the padding.
inline Value avg_pool2d(Value x, const Pooling& pooling) {
  return Graph::apply(std::make_shared<AvgPool2dOp>(pooling), {x});
}

}  // namespace onecu
