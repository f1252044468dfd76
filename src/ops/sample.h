#pragma once

#include <cstdint>

#include "core/clouds.h"

namespace onecu {

// Keeps `points` different rows of each cloud, chosen uniformly; a smaller cloud is kept whole.
// The choice depends only on the seed and the cloud's size, not on the batch or the back end. The
// result lies in the same kind of memory. Rows that are left out are not looked at.
Clouds sample_points(const Clouds& clouds, int64_t points, uint64_t seed);

// Puts a NaN into the sample of each cloud that has a value that is not finite, so that whether the
// fault is noticed does not depend on the seed.
void keep_faults(const Clouds& clouds, const Clouds& sample);

}  // namespace onecu
