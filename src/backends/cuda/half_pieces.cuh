// A piece is eight halves, the 16 bytes in which the training kernels move HalfRows.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/half_rows.h"

namespace onecu {
namespace cuda {

// In shared memory, rows are padded by a piece, so that those of a fragment fall in different
// banks.
constexpr int kStagedStride = kMaxHalfWidth + 8;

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

__device__ __forceinline__ uint4 pack(const float (&values)[8]) {
  uint32_t pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const __half2 pair = __floats2half2_rn(values[2 * i], values[2 * i + 1]);
    memcpy(&pairs[i], &pair, sizeof pair);
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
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

// kPieces pieces for each of kThreads threads, on their way from memory to shared memory. Together
// they hold a run of rows, of any stride up to 128.
template <int kThreads, int kPieces>
class RowFetch {
 public:
  static constexpr int kRows = kThreads * kPieces * 8 / kMaxHalfWidth;

  // Rows from `end` on are zeros.
  __device__ __forceinline__ void fetch(const HalfRows& rows, int64_t first, int64_t end) {
    const uint4* source = piece_at(rows, first, 0) + threadIdx.x % kThreads;
    const int count =
        static_cast<int>(end - first < kRows ? end - first : kRows) * (rows.stride / 8);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      pieces_[i] = index(i) < count ? __ldg(source + i * kThreads) : uint4{};
    }
  }

  __device__ __forceinline__ void stage(int stride, __half* shared) const {
    const int shift = log2_of(stride / 8);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int row = index(i) >> shift;
      const int column = (index(i) - (row << shift)) * 8;
      if (row < kRows)
        *reinterpret_cast<uint4*>(shared + row * kStagedStride + column) = pieces_[i];
    }
  }

 private:
  __device__ static int index(int i) { return threadIdx.x % kThreads + i * kThreads; }

  uint4 pieces_[kPieces];
};

}  // namespace cuda
}  // namespace onecu
