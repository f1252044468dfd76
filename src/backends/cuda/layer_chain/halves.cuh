// Conversions between floats and the fp16 values that a layer chain stores.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace onecu {
namespace cuda {
namespace layer_chain {

__device__ __forceinline__ float widened(uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}

__device__ __forceinline__ float2 widened_pair(uint32_t pair) {
  return __half22float2(*reinterpret_cast<const __half2*>(&pair));
}

__device__ __forceinline__ uint32_t rounded_pair(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

__device__ __forceinline__ float nearest_half(float x) { return __half2float(__float2half_rn(x)); }

__device__ __forceinline__ uint4 rounded_piece(const float (&x)[8]) {
  return {rounded_pair(x[0], x[1]), rounded_pair(x[2], x[3]), rounded_pair(x[4], x[5]),
          rounded_pair(x[6], x[7])};
}

__device__ __forceinline__ void widen_piece(uint4 piece, float (&x)[8]) {
  const uint32_t pairs[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = widened_pair(pairs[i]);
    x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
  }
}

__device__ __forceinline__ float largest_in_warp(float value) {
#pragma unroll
  for (int other = 1; other < 32; other *= 2)
    value = fmaxf(value, __shfl_xor_sync(~0U, value, other));
  return value;
}

// The power of two that brings `largest` to between 32 and 64. That leaves room for a thousandfold
// gain, and for values 2^19 times smaller at full precision.
__device__ __forceinline__ float gradient_scale_for(float largest) {
  const int exponent = 127 + 5 - ((__float_as_int(largest) >> 23) - 127);
  return largest > 0 ? __int_as_float(::min(::max(exponent, 27), 227) << 23) : 1.0F;
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
