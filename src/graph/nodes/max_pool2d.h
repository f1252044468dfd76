#pragma once

#include <memory>
#include <vector>

#include "graph/images.h"
#include "ops/max_pool2d.h"

namespace onecu {

class MaxPool2dOp : public Op {
 public:
  explicit MaxPool2dOp(const Pooling& how) : pooling(how) {}

  const char* kind() const override { return "max_pool2d"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape image = one_image(kind(), one_for_each_sample(inputs[0]));
    return {inputs[0].rows, max_pool2d_shape(image, pooling).removed(0)};
  }

  Operand forward(const Call& call) const override { return max_pool2d(call[0], pooling).y; }

  Differentiable forward_training(const TrainingCall& call) const override {
    const PooledImages pooled = max_pool2d(call[0], pooling);
    return {pooled.y, [this, pooled](const Operand& dy) -> Gradients {
              return {max_pool2d_backward(pooled, dy.plain(), pooling)};
            }};
  }

  // Whether it gives ceil((size - window) / stride) + 1 square windows each way, with no padding,
  // on an input of type `x`. That is how Caffe pools.
  bool pools_as_caffe(const ValueType& x) const {
    const int64_t window = pooling.window.height, stride = pooling.sliding.stride.height;
    const Size2d padding = pooling.sliding.padding;
    const auto windows = [&](int dim) { return (x.row[dim] - window + 2 * stride - 1) / stride; };
    return pooling.window.width == window && pooling.sliding.stride.width == stride &&
           padding.height == 0 && padding.width == 0 &&
           output_type({x}).row == Shape{x.row[0], windows(1), windows(2)};
  }

  Pooling pooling;
};

// torch.nn.MaxPool2d, without dilation.
inline Value max_pool2d(Value x, const Pooling& pooling) {
  return Graph::apply(std::make_shared<MaxPool2dOp>(pooling), {x});
}

// The same with a square window and no padding.
inline Value max_pool2d(Value x, int64_t window, int64_t stride,
                        Rounding rounding = Rounding::kFloor) {
  return max_pool2d(x, {{window, window}, {{stride, stride}, {0, 0}}, rounding});
}

}  // namespace onecu
