#pragma once

#include "backends/window_product_args.h"

namespace onecu {
namespace cpu {

void window_product(const WindowProductArgs& args);

}  // namespace cpu
}  // namespace onecu
