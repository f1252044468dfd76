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

#include "backends/tile_bounds.h"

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

// Scales and splits the fma kernel's weight of a layer other than the first into `split`.
void split_shared_weight(const PackedLayer& plain, const PackedLayer& split, const int* exponents,
                         int layer);

// Chooses each cloud's shifts, and fills in what `split` has for each cloud: the biases, the maxima
// and every weight with a cloud_stride, which the first layer's must have.
void scale_for_clouds(const SplitPass& pass);

// See PointMlpArgs.
void point_mlp_max_fp16x3(const PointMlpArgs& args);

// Steps 2 and 3 of tile_bounds.h. The first is bound_tiles_mma on the high parts.
void bound_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);
void finish_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

// Judges the maxima of `split`. Where fp16's range has cost a cloud no accuracy, it raises the
// maxima of `plain` to them, and `out_of_range` is 0. For any other cloud, it is 1.
void unscale_maxima(const SplitPass& pass);

}  // namespace cuda
}  // namespace onecu
