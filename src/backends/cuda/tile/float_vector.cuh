// Floats that move in one vector load or store.
#pragma once

namespace onecu {
namespace cuda {

// Unlike float4, it can be indexed in an unrolled loop.
template <int kCount>
struct alignas(4 * kCount) FloatVector {
  float at[kCount];
};

using Float4 = FloatVector<4>;

// `from` must be a multiple of 16 bytes.
__device__ __forceinline__ void read_eight(const float* from, float (&to)[8]) {
#pragma unroll
  for (int i = 0; i < 8; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
  }
}

}  // namespace cuda
}  // namespace onecu
