// The point MLP with fp32's accuracy, on the tensor cores of sm_80 and later. docs/fp32.md has the
// reasons for the constants.
//
// Each operand x is split into two halves, high = fp16(x) and low = fp16((x - high) * kLowScale),
// which keep 22 of its bits. A product is then three: high times high, high times low, and low
// times high.
//
// The kernels take PointMlpArgs as the mma tier does, with two differences:
//
//   - Each fp16 weight matrix holds the high parts, and is followed by a matrix of the low parts.
//   - After the last row of `maxima` comes one more float for each cloud, which is raised to the
//     cloud's largest hidden activation. It alone reports an input or an activation that is not
//     finite, and the cloud's maxima then mean nothing.
#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

constexpr float kLowScale = 2048;

// The caller scales each channel, so that its activations are about this large and each row of
// weights has a length of about 1. No weight may then exceed kLargestSplitWeight.
constexpr double kTypicalActivation = 16;
constexpr float kLargestSplitWeight = 64;

// See PointMlpArgs.
void point_mlp_max_fp16x3(const PointMlpArgs& args);

// Step 3 of tile_bounds.h, after bound_tiles_mma on the high parts.
void finish_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

// Judges what the two above have left in args.maxima. Where fp16's range has cost a cloud no
// accuracy, its row of `maxima` is raised to those values times the channels' `scales`, and its
// `out_of_range` is 0. For any other cloud, it is 1.
void unscale_maxima(const PointMlpArgs& args, const double* scales, float* maxima,
                    int* out_of_range);

}  // namespace cuda
}  // namespace onecu
