#pragma once

#include "models/encoder.h"

namespace onecu {

// For each cloud and global feature, the first of the cloud's points that gives that maximum:
// [clouds, width], on the host. It runs layer by layer, in bounded memory, on finite points.
IndexTensor find_critical_points(const Encoder& encoder, const Clouds& clouds);

}  // namespace onecu
