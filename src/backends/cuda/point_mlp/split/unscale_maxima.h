#pragma once

#include "backends/cuda/point_mlp/split/fp16x3.h"

namespace onecu {
namespace cuda {

// Judges the maxima of `split`. Where fp16's range has cost a cloud no accuracy, it raises the
// maxima of `plain` to them, and `out_of_range` is 0. For any other cloud, it is 1.
void unscale_maxima(const SplitPass& pass);

}  // namespace cuda
}  // namespace onecu
