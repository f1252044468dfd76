#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/images.h"
#include "ops/images/warp.h"

namespace onecu {

class WarpOp : public Op {
 public:
  WarpOp(Size2d size, Sampling sampling) : size_(size), sampling_(sampling) {}

  const char* kind() const override { return "warp"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape image = one_image(kind(), inputs[0]);
    require(inputs[1].per_sample() && inputs[1].width() == 6, kind(),
            ": takes six values for each image, not rows of ", inputs[1].row);
    require(std::min(size_.height, size_.width) > 0, kind(), ": the size cannot be ", size_);
    return image_type({1, image[1], size_.height, size_.width});
  }

  Operand forward(const Call& call) const override {
    return warp(call[0], call[1], size_, sampling_);
  }

 private:
  Size2d size_;
  Sampling sampling_;
};

// Resamples each image by its own affine transform, for inference. ops/images/warp.h defines it.
inline Value warp(Value images, Value transforms, Size2d size, Sampling sampling) {
  return Graph::apply(std::make_shared<WarpOp>(size, sampling), {images, transforms});
}

}  // namespace onecu
