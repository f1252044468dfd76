// How the argmax kernels carry a row's number along with its value, so that a plain maximum finds
// both.
#pragma once

#include "backends/cuda/point_mlp/training/point_argmax.h"

namespace onecu {
namespace cuda {

constexpr uint32_t kLastPlace = 63;

// Replaces the six low bits of an accumulator by a place, counted downwards. Among equal values
// that are not negative, the first place is then the greatest, and among negative ones the last.
__device__ __forceinline__ float with_place(float sum, int place) {
  return __uint_as_float((__float_as_uint(sum) & ~kLastPlace) | (kLastPlace - place));
}

__device__ __forceinline__ int place_of(float sum) { return ~__float_as_uint(sum) & kLastPlace; }

// As an integer, a key is greater for a greater sum. It breaks ties as with_place does.
__device__ __forceinline__ uint64_t argmax_key(float sum, int row) {
  const uint64_t bits =
      uint64_t{__float_as_uint(sum) & ~kLastPlace} << 32 | ~static_cast<uint32_t>(row);
  return bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63;
}

__device__ __forceinline__ int row_of_key(uint64_t key) {
  return static_cast<int>(key >> 63 != 0 ? ~key : key);
}

__device__ __forceinline__ void merge_argmax(const PointArgmaxArgs& args, int cloud, int channel,
                                             uint64_t key) {
  if (channel >= args.width) return;
  uint64_t* target = args.keys + static_cast<int64_t>(cloud) * args.width + channel;
  atomicMax(reinterpret_cast<unsigned long long*>(target), static_cast<unsigned long long>(key));
}

}  // namespace cuda
}  // namespace onecu
