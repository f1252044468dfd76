// Operands pass through shared memory as squares of 32 x 32, each copied by one warp. One swizzle
// keeps the copy, and reads along rows or down columns, free of bank conflicts.
#pragma once

#include "backends/cuda/gemm/multistage.cuh"
#include "backends/cuda/mlp_step/launch.cuh"
#include "backends/cuda/mlp_step/operands.cuh"
#include "backends/cuda/ptx/compiler_hints.cuh"
#include "backends/cuda/ptx/cp_async.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/word_copies.cuh"
#include "backends/cuda/tile/lanes.cuh"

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

// The direction in which k runs through a stored matrix.
enum class KAxis { kAlongRows, kDownColumns };

__device__ __forceinline__ float* dynamic_shared_memory() {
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
        ptx::cp_async_zfill(to, source, i < rows_left);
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
template <KAxis kAxis>
class LineReader {
 public:
  // Reads the four lines from Lane::line() on, for the 16 values of k from `first` on.
  __device__ __forceinline__ void read(Square square, int first, Float4* lines) const {
    const uint32_t start = (byte_ ^ 4 * first) + (kAlong ? 0 : 4 * kSide * first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Float4 four = (&square.at<Float4>(start))[i * kSide / 4];
#pragma unroll
      for (int j = 0; j < 4; ++j) (kAlong ? lines[i].at[j] : lines[j].at[i]) = four.at[j];
    }
  }

 private:
  static constexpr bool kAlong = kAxis == KAxis::kAlongRows;

  uint32_t byte_ = ptx::materialize(kAlong ? Square::byte_of(Lane::line(), Lane::k())
                                           : Square::byte_of(Lane::k(), Lane::line()));
};

// The multistage pipeline over `count` k-tiles of eight squares each. Warp w copies square w of
// each, with start(square, k_tile), and all warps then call use(squares, k_tile).
template <int kStages, class Start, class Use>
__device__ __forceinline__ void for_each_k_tile(Square ring, int count, const Start& start,
                                                const Use& use) {
  const int warp = threadIdx.x / 32;
  const auto load = [&](int k_tile, int stage) { start(ring + (stage * kWarps + warp), k_tile); };
  fill_pipeline<kStages>(count, load);
  run_pipeline<kStages>(count, load, [&](int k_tile, int stage, const auto& load_next) {
    // With a stage to spare, half the warps copy while the others multiply.
    const bool loads_first = kStages == 2 || warp < kWarps / 2;
    if (loads_first) load_next();
    use(ring + stage * kWarps, k_tile);
    if (!loads_first) load_next();
  });
}
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
