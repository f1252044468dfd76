// Sums of floats depend on their order, which atomics do not fix. So the terms are added as 64-bit
// integers, in units of a power of two that the largest term decides. With a million entries in a
// cloud, a unit is 2^-41 of that term. If any term is not finite, every sum is NaN.
#include <algorithm>

#include "backends/cuda/search/scatter_rows.h"
#include "backends/cuda/search/search_warps.cuh"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kScatterThreads = 256;

struct FixedPointSums {
  unsigned long long* sums;
  int* largest_bits;  // Of the largest term's magnitude.
  int fraction_bits;  // How far below that a unit lies.

  __device__ bool is_finite() const { return *largest_bits < __float_as_int(INFINITY); }
  // A power of two, or with `sign` -1 its inverse.
  __device__ double units_in_one(int sign) const {
    const int exponent = fraction_bits - ((*largest_bits >> 23) - 126);
    return __hiloint2double((1023 + sign * exponent) << 20, 0);
  }
};

// A warp takes one entry at a time.
template <bool kAdds>
__global__ void __launch_bounds__(kScatterThreads)
    visit_terms(ScatterArgs args, int64_t entries, FixedPointSums fixed) {
  ptx::wait_for_earlier_kernels();
  if (kAdds && !fixed.is_finite()) return;
  const double scale = kAdds ? fixed.units_in_one(1) : 0;
  int largest = 0;
  constexpr int kWarps = kScatterThreads / 32;
  for (int64_t entry = blockIdx.x * kWarps + threadIdx.x / 32; entry < entries;
       entry += gridDim.x * kWarps) {
    const int64_t target = args.targets[entry];
    for (int column = threadIdx.x % 32; column < args.width && target >= 0; column += 32) {
      const float term = args.term(entry, column);
      largest = max(largest, __float_as_int(term) & INT_MAX);
      if (kAdds && term != 0) {
        atomicAdd(fixed.sums + target * args.width + column,
                  static_cast<unsigned long long>(__double2ll_rn(term * scale)));
      }
    }
  }
  if (kAdds) return;
  largest = warp_max(largest);
  if (threadIdx.x % 32 == 0) atomicMax(fixed.largest_bits, largest);
}

struct ClearSum {
  unsigned long long* sums;

  __device__ void operator()(int64_t i) const { sums[i] = 0; }
};

struct SumToFloat {
  FixedPointSums fixed;
  float* sums;

  __device__ void operator()(int64_t i) const {
    const auto units = static_cast<double>(static_cast<long long>(fixed.sums[i]));
    sums[i] = fixed.is_finite() ? static_cast<float>(units * fixed.units_in_one(-1)) : NAN;
  }
};

}  // namespace search

void scatter_rows(const ScatterArgs& args, int64_t entries, int64_t sum_rows) {
  const int64_t cells = sum_rows * args.width;
  const TensorOf<unsigned long long> scratch({cells + 1}, Device::kCuda);
  int fraction_bits = 62;
  for (int64_t terms = args.queries.largest * args.count; terms > 0; terms /= 2) --fraction_bits;
  const search::FixedPointSums fixed{scratch.data(), reinterpret_cast<int*>(scratch.data() + cells),
                                     fraction_bits};
  const int64_t blocks = std::min<int64_t>(ceil_div(entries, search::kScatterThreads / 32),
                                           8 * gpu_info().multiprocessors);
  const Grid grid{static_cast<unsigned>(blocks), search::kScatterThreads, 0};
  for_each(cells + 1, search::ClearSum{scratch.data()});
  launch_pdl_in_graph("scatter_rows", search::visit_terms<false>, grid, args, entries, fixed);
  launch_pdl_in_graph("scatter_rows", search::visit_terms<true>, grid, args, entries, fixed);
  for_each(cells, search::SumToFloat{fixed, args.sums});
}

}  // namespace cuda
}  // namespace onecu
