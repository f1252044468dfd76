// The backward passes of the fused steps that give a value for each point. The gradient between two
// of them may be handed over as a sum that has not been worked out. On Hopper, the earlier step
// then completes it in the one kernel that reads the points, so that it is never stored.
#pragma once

#include <vector>

#include "ops/training/moment_norm.h"

namespace onecu {

// The gradient at `value`: the addends plus the correction, and zero where a ReLU made the value
// zero. Without a value, the one addend is the gradient already.
struct PendingGradient {
  static PendingGradient complete(const PointMatrix& gradient) { return {{}, {gradient}, {}}; }

  bool is_complete() const { return value.width == 0; }
  // Works the sum out.
  PointMatrix resolved() const;

  PointMatrix value;
  std::vector<PointMatrix> addends;  // One or two. Only the first may be sparse.
  InputCorrection correction;        // Its tensors may be undefined.
};

enum class InputGradient { kNeeded, kUnused };

// Of a layer with its BatchNorm, whose input is `x`. It writes their gradients, and returns that at
// x, which has no addend if it is unused.
PendingGradient layer_backward(const PointMatrix& x, const PendingGradient& dy,
                               const MomentNormBackward& layer, InputGradient input);

struct TransformGradients {
  PointMatrix passed;  // The addend of the gradient at the points; it has no width if it is unused.
  Tensor transforms;
};

// Whether one kernel has the whole backward pass of point_transform on `x`.
bool fuses_transform_backward(const PointMatrix& x);

TransformGradients fused_transform_backward(const PointMatrix& x, const PendingGradient& dy,
                                            const Tensor& transforms, InputGradient input);

}  // namespace onecu
