// Sums and extremes among the lanes of a warp. All 32 lanes must call these together.
#pragma once

namespace onecu {
namespace cuda {

__device__ __forceinline__ unsigned sum_over_warp(unsigned value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
  for (int other = 1; other < 32; other *= 2) value += __shfl_xor_sync(~0U, value, other);
  return value;
#endif
}

// Each run of kLanes lanes gets its own result.
template <int kLanes>
__device__ __forceinline__ float sum_among_lanes(float value) {
#pragma unroll
  for (int other = 1; other < kLanes; other *= 2) value += __shfl_xor_sync(~0U, value, other);
  return value;
}

// As fminf, it passes over a NaN.
template <int kLanes>
__device__ __forceinline__ float least_among_lanes(float value) {
#pragma unroll
  for (int other = 1; other < kLanes; other *= 2) {
    value = fminf(value, __shfl_xor_sync(~0U, value, other));
  }
  return value;
}

}  // namespace cuda
}  // namespace onecu
