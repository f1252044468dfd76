#pragma once

#include "backends/cuda/point_mlp/split/fp16x3.h"

namespace onecu {
namespace cuda {

// See PointMlpArgs and fp16x3.h.
void point_mlp_max_fp16x3(const PointMlpArgs& args);

}  // namespace cuda
}  // namespace onecu
