#pragma once

#include <algorithm>

#include "backends/gemm_args.h"

namespace onecu {
namespace cuda {

// Whether k is long, and the results are too few to keep the card busy with a thread for each.
inline bool gains_from_split_k(const GemmArgs& args) {
  const int64_t longest_stride =
      std::max({args.a.row_stride, args.a.column_stride, args.b.row_stride, args.b.column_stride});
  const bool fits_the_indices = args.batches < 65536 && longest_stride < (1 << 22);
  return args.k >= 64 && args.batches * args.m * args.n <= 131072 && fits_the_indices;
}

void gemm_split_k(const GemmArgs& args);

}  // namespace cuda
}  // namespace onecu
