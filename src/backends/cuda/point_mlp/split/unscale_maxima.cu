// Decides for each cloud whether the split kernels' result can be trusted; see fp16x3.h. A block
// takes one cloud.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/split/split_layers.cuh"
#include "backends/cuda/point_mlp/split/unscale_maxima.h"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace split_layers {

constexpr int kUnscaleThreads = 256;

// Underflow changes a split operand by at most 2^-36, and a sum by about that times the largest
// activation, or the length of a row of weights. Maxima of at least this share of those have lost
// little more than fp32's own rounding.
[[gnu::unused]] constexpr double kLeastShare = 1.0 / 16384;

__global__ void __launch_bounds__(kUnscaleThreads) unscale_maxima(const SplitPass pass) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr float kLongestRow = 12 * kLargestSplitWeight;
  static_assert(12 * 12 >= kWideWidth, "a row has at most that length");
  __shared__ double surpluses[kUnscaleThreads / 32];
  ptx::wait_for_earlier_kernels();
  const PointMlpArgs& args = pass.split;
  const int* exponents = pass.exponents + (args.depth - 1) * kWideWidth;
  const int64_t row = static_cast<int64_t>(blockIdx.x) * args.width;
  const float largest = largest_activations(args)[blockIdx.x];
  const double least = kLeastShare * ptx::max_nan(largest, kLongestRow);
  // The squared length of the maxima, less that of the least. It keeps any value that is not
  // finite.
  double surplus = 0;
  for (int channel = threadIdx.x; channel < args.width; channel += kUnscaleThreads) {
    const double value = args.maxima[row + channel];
    surplus += ldexp(value * value - least * least, 2 * exponents[channel]);
  }
  for (int other = 1; other < 32; other *= 2) surplus += __shfl_xor_sync(~0U, surplus, other);
  if (threadIdx.x % 32 == 0) surpluses[threadIdx.x / 32] = surplus;
  __syncthreads();
  surplus = 0;
  for (const double part : surpluses) surplus += part;
  const bool trusted = surplus >= 0 && surplus < INFINITY;
  if (threadIdx.x == 0) pass.out_of_range[blockIdx.x] = trusted ? 0 : 1;
  const int shift = pass.shifts[blockIdx.x];
  for (int channel = threadIdx.x; channel < args.width && trusted; channel += kUnscaleThreads) {
    const float value = ldexpf(args.maxima[row + channel], exponents[channel] + shift);
    ptx::atomic_max(pass.plain.maxima + row + channel, value, true);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace split_layers

void unscale_maxima(const SplitPass& pass) {
  const auto clouds = static_cast<unsigned>(pass.split.segments.count);
  launch_pdl("unscale_maxima", split_layers::unscale_maxima,
             {clouds, split_layers::kUnscaleThreads, 0}, pass);
}

}  // namespace cuda
}  // namespace onecu
