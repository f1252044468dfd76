#pragma once

#include "backends/implicit_gemm_args.h"

namespace onecu {
namespace cuda {

constexpr int kMostShallowDepth = 28;

// Such as a network's first layer: writing the results takes longer than making them.
inline bool suits_shallow_product(const ImplicitGemmArgs& args) {
  return args.depth.count <= kMostShallowDepth && args.runs == 1;
}

void implicit_gemm_shallow(const ImplicitGemmArgs& args);

}  // namespace cuda
}  // namespace onecu
