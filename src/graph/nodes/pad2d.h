#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/images.h"

namespace onecu {

class Pad2dOp : public Op {
 public:
  Pad2dOp(int64_t top_and_left, Size2d bottom_and_right)
      : before(top_and_left), after(bottom_and_right) {}

  const char* kind() const override { return before < 0 ? "crop" : "pad2d"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape image = one_image(kind(), inputs[0]);
    const Size2d size = padded(image);
    require(std::min(size.height, size.width) > 0, kind(), ": leaves nothing of ", inputs[0].row);
    return image_type({1, image[1], size.height, size.width});
  }

  Operand forward(const Call& call) const override { return framed(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    const Size2d size{x.size(2), x.size(3)};
    return {framed(x), [this, size](const Operand& dy) -> Gradients {
              return {reframe(dy.plain(), -before, size)};
            }};
  }

  bool is_same_on_all_sides() const { return after.height == before && after.width == before; }

  int64_t before;
  Size2d after;

 private:
  Size2d padded(const Shape& images) const {
    return {before + images[2] + after.height, before + images[3] + after.width};
  }
  Tensor framed(const Tensor& x) const { return reframe(x, before, padded(x.shape())); }
};

// torch.nn.ZeroPad2d: `before` zeros above and to the left, and `after` below and to the right. A
// negative number crops.
inline Value pad2d(Value x, int64_t before, Size2d after) {
  return Graph::apply(std::make_shared<Pad2dOp>(before, after), {x});
}

inline Value pad2d(Value x, int64_t each_side) {
  return pad2d(x, each_side, {each_side, each_side});
}

}  // namespace onecu
