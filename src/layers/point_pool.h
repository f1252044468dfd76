// Max pooling over the points of each cloud, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>

#include "core/clouds.h"
#include "layers/recorder.h"

namespace onecu {

// Gives a row of features for each point of a piece, whose first cloud is the batch's `first`.
using PointFunction = std::function<Tensor(const Clouds& piece, int64_t first)>;

struct PoolWidths {
  int64_t pooled;
  int64_t widest;  // Of any tensor that the function makes on the way.
};

// The maxima of `features`, [clouds, widths.pooled], on `device`. The points go through a piece at
// a time, or all at once while `record` is on, so that it sees whole tensors.
Tensor pool_points(const Clouds& clouds, const PointFunction& features, PoolWidths widths,
                   Device device, const Recorder& record);

}  // namespace onecu
