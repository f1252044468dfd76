// Operands pass through shared memory as squares of 32 x 32, each copied by one warp. One swizzle
// keeps the copy, and reads along rows or down columns, free of bank conflicts.
#pragma once

#include "backends/cuda/mlp_step/launch.cuh"
#include "backends/cuda/mlp_step/operands.cuh"
#include "backends/cuda/ptx/copy_groups.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/settled.cuh"
#include "backends/cuda/ptx/word_copies.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kSide = 32;
constexpr int kSquareFloats = kSide * kSide;
constexpr size_t kStageBytes = kWarps * kSquareFloats * sizeof(float);

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Row-major, of fewer than 2^31 elements, starting on a multiple of 16 bytes.
struct Matrix {
  const float* data;
  int rows, columns;
};

enum class Terms { kAlongRows, kDownColumns };

// The shuffle tells the compiler that all lanes agree, which moves addresses to uniform registers.
__device__ __forceinline__ int own_warp() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

// The start of the block's shared memory.
__device__ __forceinline__ float* block_memory() {
  extern __shared__ __align__(1024) float mlp_memory[];
  return mlp_memory;
}

struct Square {
  float* data;  // On a multiple of 128 bytes.

  __device__ Square operator+(int squares) const { return {data + squares * kSquareFloats}; }

  // Starts the copy, with zeros beyond the matrix.
  __device__ __forceinline__ void stage(const Matrix& from, int top, int left) const {
    const unsigned lane = threadIdx.x % 32;
    const uint32_t start = ptx::shared_address(data);
    if (from.columns % 4 == 0) {
      const int row = lane / 8, column = lane % 8 * 4;
      const int rows_left = left + column < from.columns ? from.rows - top - row : 0;
      const float* source = ptx::opaque(from.data + ((top + row) * from.columns + left + column));
#pragma unroll
      for (int i = 0; i < kSide; i += 4) {
        const uint32_t to = ((start + 16 * lane) ^ 4 * i) + 4 * kSide * i;
        ptx::copy_or_zero(to, source, i < rows_left);
        source = ptx::opaque(source + 4 * from.columns);
      }
      return;
    }
    const int rows_left = left + lane < from.columns ? from.rows - top : 0;
    const float* first = from.data + (top * from.columns + left + lane);
#pragma unroll 4
    for (int row = 0; row < kSide; ++row) {
      ptx::copy_words_or_zeros<1>(&at<float>(byte_of(row, lane)),
                                  first + int64_t{from.columns} * row, row < rows_left);
    }
  }

  __device__ static uint32_t byte_of(int row, int column) {
    return 4 * (row * kSide + (column ^ (row & 28)));
  }
  template <class T>
  __device__ T& at(uint32_t byte) const {
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(data) + byte);
  }
};

// Reads a lane's operands from squares.
template <Terms kTerms>
class LineReader {
 public:
  // For the 16 terms from `first`: the four lines from Lane::line().
  __device__ __forceinline__ void read(Square square, int first, Four* lines) const {
    const uint32_t start = (byte_ ^ 4 * first) + (kAlong ? 0 : 4 * kSide * first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Four four = (&square.at<Four>(start))[i * kSide / 4];
#pragma unroll
      for (int j = 0; j < 4; ++j) (kAlong ? lines[i].at[j] : lines[j].at[i]) = four.at[j];
    }
  }

 private:
  static constexpr bool kAlong = kTerms == Terms::kAlongRows;

  uint32_t byte_ = ptx::settled(kAlong ? Square::byte_of(Lane::line(), Lane::term())
                                       : Square::byte_of(Lane::term(), Lane::line()));
};

// A block's loop over `count` stages of eight squares, of which kStages are in shared memory at
// a time. Warp w copies square w of each, with start(square, stage).
template <int kStages, class Start, class Use>
__device__ __forceinline__ void for_each_stage(Square ring, int count, const Start& start,
                                               const Use& use) {
  const int warp = threadIdx.x / 32;
#pragma unroll 1
  for (int stage = 1 - kStages; stage < count; ++stage) {
    if (stage >= 0) {
      ptx::wait_until_copy_groups_left<kStages - 2>();
      __syncthreads();
    }
    const unsigned ahead = stage + kStages - 1;
    const auto copy = [&] {
      if (ahead < count) start(ring + (ahead % kStages * kWarps + warp), ahead);
      ptx::close_copy_group();
    };
    // With a stage to spare, half the warps copy while the others multiply.
    const bool copies_first = kStages == 2 || warp < kWarps / 2;
    if (copies_first) copy();
    if (stage >= 0) use(ring + (ahead + 1) % kStages * kWarps, stage);
    if (!copies_first) copy();
  }
}
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
