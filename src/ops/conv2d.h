// Cross-correlation of images [batch, in, height, width] with filters [out, in, height, width], as
// torch.nn.functional.conv2d. The order of a sum may depend on the sizes, but not on the run.
#pragma once

#include "core/scalar.h"
#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

// Throws unless the two shapes can be convolved.
Shape conv2d_shape(const Shape& images, const Shape& filters, const Sliding& sliding);

// `bias` is [out], or undefined.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Sliding& sliding,
              Activation then = Activation::kNone);

// The gradient at an input of shape `images`, from that at the output.
Tensor conv2d_backward_input(const Shape& images, const Tensor& weight, const Tensor& dy,
                             const Sliding& sliding);

// These two write to `gradient`, which has its parameter's shape.
void conv2d_backward_weight(const Tensor& x, const Tensor& dy, const Sliding& sliding,
                            const Tensor& gradient);
void conv2d_backward_bias(const Tensor& dy, const Tensor& gradient);

}  // namespace onecu
