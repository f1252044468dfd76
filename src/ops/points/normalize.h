#pragma once

#include "core/clouds.h"

namespace onecu {

// What core/unit_sphere.h does, for a batch on either device: `target` gets the points of `source`,
// each cloud's xyz centred and scaled to a largest norm of 1 in float64. No cloud is empty.
void normalize_into(const Clouds& target, const Tensor& source);
void normalize_into(const Clouds& target, const TensorOf<double>& source);

}  // namespace onecu
