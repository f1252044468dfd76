#pragma once

#include "backends/window_product_args.h"

namespace onecu {
namespace cuda {

constexpr int kMostShallowDepth = 28;

// Such as a network's first layer: writing the results takes longer than making them.
inline bool suits_shallow_product(const WindowProductArgs& args) {
  return args.depth.count <= kMostShallowDepth && args.runs == 1;
}

void window_product_shallow(const WindowProductArgs& args);

}  // namespace cuda
}  // namespace onecu
