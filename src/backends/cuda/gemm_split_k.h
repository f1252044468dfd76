#pragma once

#include "backends/gemm_args.h"

namespace onecu {
namespace cuda {

// Long sums, and too few results to keep a card busy with a thread for each.
inline bool gains_from_split_k(const GemmArgs& args) {
  return args.k >= 64 && args.batches * args.m * args.n < 65536;
}

void gemm_split_k(const GemmArgs& args);

}  // namespace cuda
}  // namespace onecu
