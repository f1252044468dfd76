#pragma once

#include "backends/window_product_args.h"

namespace onecu {
namespace cuda {

void window_product(const WindowProductArgs& args);

}  // namespace cuda
}  // namespace onecu
