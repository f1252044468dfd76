#pragma once

#include "backends/implicit_gemm_args.h"

namespace onecu {
namespace cuda {

constexpr int kMostShallowDepth = 28;

// With so short a k, as in a network's first layer, storing the results is the slow part.
inline bool suits_shallow_kernel(const ImplicitGemmArgs& args) {
  return args.depth.count <= kMostShallowDepth && args.runs == 1;
}

void implicit_gemm_shallow(const ImplicitGemmArgs& args);

}  // namespace cuda
}  // namespace onecu
