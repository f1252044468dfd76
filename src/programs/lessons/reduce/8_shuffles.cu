// Lanes read each other's registers, so a warp adds up without shared memory or barriers, and only
// the warps' totals meet. Loads move four values each, and two passes finish 2^28 values.
#include "sum.cuh"

namespace lessons {
namespace shuffles {

constexpr int kLoads = 16, kPerBlock = 4 * kLoads * Sum::kThreads, kWarps = Sum::kThreads / 32;

// In lane 0.
__device__ inline float warp_total(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(0xFFFFFFFF, value, lanes);
  return value;
}

__global__ void reduce_shuffles(const float* values, int count, float* sums) {
  __shared__ float warp_totals[kWarps];
  const int t = threadIdx.x, first = blockIdx.x * kPerBlock;
  float sum = 0;
  if (count - first >= kPerBlock) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const float4 four = reinterpret_cast<const float4*>(values + first)[load * Sum::kThreads + t];
      sum += (four.x + four.y) + (four.z + four.w);
    }
  } else {
#pragma unroll 8
    for (int i = first + t; i < count; i += Sum::kThreads) sum += values[i];
  }
  sum = warp_total(sum);
  if (t % 32 == 0) warp_totals[t / 32] = sum;
  __syncthreads();
  if (t >= 32) return;
  sum = warp_total(t < kWarps ? warp_totals[t] : 0);
  if (t == 0) sums[blockIdx.x] = sum;
}

void solve(const Sum& sum) { sum.reduce_with(reduce_shuffles, kPerBlock); }

const AddRung rung("shuffles", solve);

}  // namespace shuffles
}  // namespace lessons
