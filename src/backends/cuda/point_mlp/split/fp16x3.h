// The point MLP with fp32's accuracy, on the tensor cores of sm_80 and later. docs/fp32.md has the
// reasons for the constants.
//
// Each operand x is split into two halves, high = fp16(x) and low = fp16((x - high) * kLowScale),
// which keep 22 of its bits. A product is then three: high times high, high times low, and low
// times high. To stay within fp16's range, the kernels work in units that are powers of two. Each
// channel has an exponent that follows from the weights, and each cloud may add a shift to it.
//
// The kernels take PointMlpArgs as the mma tier does, with three differences:
//
//   - Each fp16 weight matrix holds the high parts, and is followed by a matrix of the low parts.
//   - Each cloud has its own biases, kWideWidth floats after those of the cloud before it.
//   - After the last row of `maxima` comes one more float for each cloud, which is raised to the
//     cloud's largest hidden activation. It alone reports an input or an activation that is not
//     finite, and the cloud's maxima then mean nothing.
#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

constexpr float kLowScale = 2048;

// The exponents make activations about this large, for points of size 1. Each row of weights then
// has a length of about 1.
constexpr double kTypicalActivation = 16;
constexpr float kLargestSplitWeight = 4;

// One pass over a batch, in both units.
struct SplitPass {
  PointMlpArgs plain;  // As point_mlp_max_fma takes it.
  PointMlpArgs split;
  // Of each layer's outputs, with their padding. Those of layer i start at i * kWideWidth.
  const int* exponents;
  int* shifts;        // [clouds], of the maxima.
  int* out_of_range;  // [clouds].
};

}  // namespace cuda
}  // namespace onecu
