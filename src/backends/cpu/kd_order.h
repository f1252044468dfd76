#pragma once

#include "core/clouds.h"

namespace onecu {
namespace cpu {

// The same clouds without their repeated points, in the order of a k-d tree whose leaves are the
// panels of panel_product.h. Each cloud is filled to whole panels by repeating a point.
Clouds in_kd_order(const Clouds& clouds);

}  // namespace cpu
}  // namespace onecu
