// A piece is eight halves, the 16 bytes in which the training kernels move HalfRows.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/prefetch.cuh"
#include "backends/cuda/tile/float_vector.cuh"

namespace onecu {
namespace cuda {

__device__ __forceinline__ int log2_of(int power_of_two) { return __ffs(power_of_two) - 1; }

__device__ __forceinline__ uint4* piece_at(const HalfRows& rows, int64_t row, int column) {
  return reinterpret_cast<uint4*>(rows.data + row * rows.stride + column);
}

__device__ __forceinline__ void unpack(const uint4& piece, float (&values)[8]) {
  const uint32_t pairs[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    values[i] = __half2float(__ushort_as_half(static_cast<uint16_t>(pairs[i / 2] >> (i % 2 * 16))));
  }
}

__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  uint32_t bits;
  memcpy(&bits, &pair, sizeof pair);
  return bits;
}

__device__ __forceinline__ uint4 pack(const float (&values)[8]) {
  return {pack_pair(values[0], values[1]), pack_pair(values[2], values[3]),
          pack_pair(values[4], values[5]), pack_pair(values[6], values[7])};
}

// The first `count` of eight floats that lie `stride` apart, then zeros.
__device__ __forceinline__ void load_eight(const float* from, int stride, int count,
                                           float (&to)[8]) {
  if (stride == 1 && count >= 8 && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
    read_eight(from, to);
    return;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) to[i] = i < count ? __ldg(from + i * stride) : 0.0F;
}

// The piece at `column` of a row of `rows`, from its true values.
__device__ __forceinline__ uint4 pack_for(const HalfRows& rows, int column, float (&values)[8]) {
  if (rows.split && column > 0) {
#pragma unroll
    for (float& value : values) value -= __half2float(__float2half_rn(value));
  }
  // A gradient that outgrows its scale is clipped, which costs a step far less than an infinity.
  if (rows.scale != nullptr) {
#pragma unroll
    for (float& value : values) value = fminf(fmaxf(value, -65504.0F), 65504.0F);
  }
  return pack(values);
}

// kRows rows of stride kStride, on their way from memory to shared memory through the registers of
// kThreads threads. In shared memory, rows are padded by a piece, so that those of a fragment fall
// in different banks.
template <int kThreads, int kRows, int kStride>
class RowFetch {
 public:
  static constexpr int kStaged = kStride + 8;

  // Rows from `end` on are zeros.
  __device__ __forceinline__ void fetch(const uint16_t* data, int first, int end) {
    const auto* source =
        reinterpret_cast<const uint4*>(data + static_cast<int64_t>(first) * kStride) + thread();
    const int count = (end - first) * kRowPieces - thread();
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      pieces_[i] = i * kThreads < count ? __ldg(source + i * kThreads) : uint4{};
    }
  }

  __device__ __forceinline__ void stage(__half* shared, int stride = kStaged) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) *place(shared, stride, i) = pieces_[i];
  }

  // Both steps in one, and from sm_80 on without waiting; finish_copies() does that. Rows from
  // `end` on are undefined.
  __device__ __forceinline__ static void start_copy(const uint16_t* data, int first, int end,
                                                    __half* shared, int stride) {
#if __CUDA_ARCH__ >= 800
    const auto* source =
        reinterpret_cast<const uint4*>(data + static_cast<int64_t>(first) * kStride) + thread();
    const int count = (end - first) * kRowPieces - thread();
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (i * kThreads >= count) break;
      ptx::cp_async(ptx::shared_address(place(shared, stride, i)), source + i * kThreads);
    }
#else
    RowFetch rows;
    rows.fetch(data, first, end);
    rows.stage(shared, stride);
#endif
  }

  // Asks the L2 cache for rows that will be fetched later.
  __device__ __forceinline__ static void prefetch(const uint16_t* data, int first, int end) {
    const int offset = thread() * 64;
    if (offset < min(end - first, kRows) * kStride) {
      ptx::prefetch_to_l2(data + static_cast<int64_t>(first) * kStride + offset);
    }
  }

 private:
  static constexpr int kRowPieces = kStride / 8;
  static constexpr int kPieces = kRows * kRowPieces / kThreads;
  static_assert(kPieces * kThreads == kRows * kRowPieces && kPieces <= 8, "");

  __device__ static int thread() { return threadIdx.x % kThreads; }

  __device__ static uint4* place(__half* shared, int stride, int i) {
    const int row = thread() / kRowPieces + i * (kThreads / kRowPieces);
    return reinterpret_cast<uint4*>(shared + row * stride) + thread() % kRowPieces;
  }

  uint4 pieces_[kPieces];
};

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait_all();
#endif
}

}  // namespace cuda
}  // namespace onecu
