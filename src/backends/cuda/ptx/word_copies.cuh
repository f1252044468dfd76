// Copies of one float or four from global into shared memory. From sm_80 on they pass through no
// register and finish later; before that they finish at once.
#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// Unless `wanted`, zeros are written, and `from` may point anywhere.
template <int kWords>
__device__ __forceinline__ void copy_words_or_zeros(float* to, const float* from, bool wanted) {
  static_assert(kWords == 1 || kWords == 4, "");
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  if (kWords == 1) {
    asm volatile(
        "{.reg .pred zero; setp.eq.b32 zero, %2, 0;"
        "cp.async.ca.shared.global [%0], [%1], 4, zero;}" ::"r"(address),
        "l"(from), "r"(int{wanted})
        : "memory");
  } else {
    asm volatile(
        "{.reg .pred zero; setp.eq.b32 zero, %2, 0;"
        "cp.async.cg.shared.global [%0], [%1], 16, zero;}" ::"r"(address),
        "l"(from), "r"(int{wanted})
        : "memory");
  }
#else
  if (kWords == 1) {
    *to = wanted ? __ldg(from) : 0.0F;
  } else {
    *reinterpret_cast<float4*>(to) = wanted ? *reinterpret_cast<const float4*>(from) : float4{};
  }
#endif
}

__device__ __forceinline__ void wait_for_word_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace ptx
}  // namespace onecu
