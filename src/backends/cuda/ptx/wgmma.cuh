// Hopper's warpgroup matrix products, D += A B', with fp16 operands and fp32 accumulators. A is 64
// x 16 and B is 128 or 64 x 16. Lane 4g + t of warp w holds rows 16w + g and 16w + g + 8: of D,
// elements 4j to 4j + 3 are columns 8j + 2t and 8j + 2t + 1 of the first row, then of the second. A
// in registers has that same order, in packed pairs, so one product's result can feed the next.
#pragma once

#include <cstdint>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

// Describes rows of 64 halves, in the 128-byte swizzle, that start on a 1,024-byte boundary of
// shared memory. Adding bytes / 16 moves it; 32 bytes on is the next 16 columns.
struct MatrixDescriptor {
  uint32_t low;

  __device__ static MatrixDescriptor at(uint32_t address) { return {address >> 4 | 1U << 16}; }
  __device__ MatrixDescriptor operator+(uint32_t bytes) const { return {low + (bytes >> 4)}; }
  __device__ uint64_t bits() const {
    constexpr uint64_t kEightRowStride = uint64_t{1024 >> 4} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | kEightRowStride | low;
  }
};

// Orders earlier register writes before the products that follow.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Keeps the compiler from moving ordinary uses of `d` across this point.
template <int kCount>
__device__ __forceinline__ void pin_registers(float (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin_registers(uint32_t (&a)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(a[i])::"memory");
}

// Waits for all committed products. Their results may be read once they have been pinned.
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Waits for all committed products, after which `d` may be read.
template <int kCount>
__device__ __forceinline__ void wgmma_wait(float (&d)[kCount]) {
  wgmma_wait();
  pin_registers(d);
}

// Waits for all committed products but the last group of them.
__device__ __forceinline__ void wgmma_wait_for_earlier() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

#define ONECU_D8(i)                                                                           \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define ONECU_OUT8(i)                                                                         \
  "=f"(d[i]), "=f"(d[i + 1]), "=f"(d[i + 2]), "=f"(d[i + 3]), "=f"(d[i + 4]), "=f"(d[i + 5]), \
      "=f"(d[i + 6]), "=f"(d[i + 7])
#define ONECU_D32(i) ONECU_D8(i), ONECU_D8(i + 8), ONECU_D8(i + 16), ONECU_D8(i + 24)
#define ONECU_FIRST32                                                                      \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
  "%24,%25,%26,%27,%28,%29,%30,%31"
#define ONECU_FIRST64                                         \
  ONECU_FIRST32                                               \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45," \
  "%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// A in four registers. Without `accumulate`, D = A B'.
__device__ __forceinline__ void wgmma(float (&d)[64], const uint32_t* a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %69, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" ONECU_FIRST64
      "}, {%64,%65,%66,%67}, %68, p, 1, 1, 0;}"
      : ONECU_D32(0), ONECU_D32(32)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(int{accumulate}));
}

__device__ __forceinline__ void wgmma(float (&d)[32], const uint32_t* a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" ONECU_FIRST32
      "}, {%32,%33,%34,%35}, %36, p, 1, 1, 0;}"
      : ONECU_D32(0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(int{accumulate}));
}

// A in shared memory.
__device__ __forceinline__ void wgmma(float (&d)[64], MatrixDescriptor a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" ONECU_FIRST64
      "}, %64, %65, p, 1, 1, 0, 0;}"
      : ONECU_D32(0), ONECU_D32(32)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}));
}

// Describes a B operand without a swizzle. It is made of blocks of eight rows and eight columns,
// of 128 bytes each. The strides are in bytes, to the next eight rows and the other eight columns.
__device__ __forceinline__ uint64_t plain_descriptor(uint32_t address, int row_stride,
                                                     int column_stride) {
  return static_cast<uint64_t>(row_stride >> 4) << 32 | (column_stride >> 4) << 16 | address >> 4;
}

// D = A B', with bf16 operands.
__device__ __forceinline__ void wgmma_bf16(float (&d)[32], const uint32_t* a, uint64_t descriptor) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" ONECU_FIRST32
               "}, {%32,%33,%34,%35}, %36, 0, 1, 1, 0;"
               : ONECU_OUT8(0), ONECU_OUT8(8), ONECU_OUT8(16), ONECU_OUT8(24)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
}

#undef ONECU_D8
#undef ONECU_OUT8
#undef ONECU_D32
#undef ONECU_FIRST32
#undef ONECU_FIRST64

}  // namespace ptx
}  // namespace onecu
#endif
