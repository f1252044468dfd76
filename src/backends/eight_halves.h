// Eight fp16 values: the 16 bytes in which the fp16 GEMM moves everything.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "core/scalar.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace onecu {

// To the nearest, ties to even. A build without CUDA has no half type to do this.
inline uint32_t half_bits_of(float value) {
  if (is_nan(value)) return 0x7fff;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (size >= 65520.0F) return sign | 0x7c00;
  const int exponent = size < 1.0F / (1 << 14) ? -14 : std::ilogb(size);
  const auto units = static_cast<uint32_t>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return sign | ((static_cast<uint32_t>(exponent + 14) << 10) + units);
}

inline float value_of_half_bits(uint32_t bits) {
  const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  const uint32_t normal = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  float size = 0;
  std::memcpy(&size, &normal, sizeof size);
  if (exponent == 0) size = static_cast<float>(fraction) / (1 << 24);
  return (bits & 0x8000) != 0 ? -size : size;
}

struct alignas(16) EightHalves {
  uint32_t pairs[4];

  ONECU_HOST_DEVICE static EightHalves rounded(const float (&values)[8]) {
    EightHalves result;
    for (int i = 0; i < 8; i += 2) {
#ifdef __CUDA_ARCH__
      const __half2 pair = __floats2half2_rn(values[i], values[i + 1]);
      memcpy(&result.pairs[i / 2], &pair, sizeof pair);
#else
      result.pairs[i / 2] = half_bits_of(values[i]) | half_bits_of(values[i + 1]) << 16;
#endif
    }
    return result;
  }

  ONECU_HOST_DEVICE float operator[](int i) const {
    const auto bits = static_cast<uint16_t>(pairs[i / 2] >> (i % 2 * 16));
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    return value_of_half_bits(bits);
#endif
  }

  // The greater of each value and `other`'s, provided that none here is negative: halves then
  // order as signed integers do, with rounded()'s NaN above all.
  ONECU_HOST_DEVICE void raise_to(const EightHalves other) {
    for (int i = 0; i < 4; ++i) {
#ifdef __CUDA_ARCH__
      pairs[i] = __vmaxs2(pairs[i], other.pairs[i]);
#else
      for (const uint32_t mask : {0xffffU, 0xffff0000U}) {
        const uint32_t theirs = other.pairs[i] & mask;
        const bool greater = (theirs & 0x80008000U) == 0 && theirs > (pairs[i] & mask);
        if (greater) pairs[i] = (pairs[i] & ~mask) | theirs;
      }
#endif
    }
  }
};

}  // namespace onecu
