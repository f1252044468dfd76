// Bit tricks on two 16-bit floats that share a register, as the operands of tensor cores do.
#pragma once

#include <cstdint>

namespace onecu {
namespace cuda {
namespace half_pair {

// The bits of the fp16 value nearest to `value`, which must be in fp16's normal range.
constexpr uint32_t bits_of(double value) {
  uint32_t exponent = 15;
  double size = value < 0 ? -value : value;
  for (; size >= 2; size /= 2) ++exponent;
  for (; size < 1; size *= 2) --exponent;
  const auto half_units = static_cast<uint32_t>((size - 1) * 2048);
  return (value < 0 ? 0x8000 : 0) | ((exponent << 10) + (half_units + 1) / 2);
}

// A pair with `value` in both halves.
constexpr uint32_t splat(double value) { return bits_of(value) << 16 | bits_of(value); }

constexpr uint32_t kLowestBits = 0x00010001;
constexpr uint32_t kInfinityBits = 0x7c00;

// Whether the fp16 value in the low 16 bits is neither infinite nor NaN.
__device__ __forceinline__ bool low_is_finite(uint32_t pair) {
  return (pair & 0x7fff) < kInfinityBits;
}

__device__ __forceinline__ bool both_are_finite(uint32_t pair) {
  return ::max(pair >> 16 & 0x7fff, pair & 0x7fff) < kInfinityBits;
}

// The pair (a.low, b.low), and the pair (a.high, b.high).
__device__ __forceinline__ uint32_t lows_of(uint32_t a, uint32_t b) {
  return __byte_perm(a, b, 0x5410);
}
__device__ __forceinline__ uint32_t highs_of(uint32_t a, uint32_t b) {
  return __byte_perm(a, b, 0x7632);
}

// Turns bytes 3 and 0 of `bytes`, or else bytes 1 and 2, into two fp16 values of 1 + byte / 1024,
// by putting the high byte of an fp16 one above each.
__device__ __forceinline__ uint32_t one_plus_bytes(uint32_t bytes, bool three_and_zero) {
  constexpr uint32_t kHighByteOfOne = 0x3c;
  return __byte_perm(bytes, kHighByteOfOne, three_and_zero ? 0x4043 : 0x4241);
}

// The two values of a pair of bf16, each of which is the upper half of a float.
__device__ __forceinline__ float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_bf16(uint32_t pair) {
  return __uint_as_float(pair & 0xffff0000);
}

}  // namespace half_pair
}  // namespace cuda
}  // namespace onecu
