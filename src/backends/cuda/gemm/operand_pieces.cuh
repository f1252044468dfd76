// Which pieces of A and B each thread of a block fetches, for every fp16 mainloop.
#pragma once

#include "backends/cuda/tile/accumulator_tile.cuh"
#include "backends/cuda/tile/swizzle.cuh"
#include "backends/half_gemm_args.h"

namespace onecu {
namespace cuda {

// A stage of shared memory has one line for each row of A, and then one for each column of B.
// Eight neighbouring threads fetch a line's k-tile, which is 128 contiguous bytes.
template <class Shape, class Loader>
class OperandPieces {
 public:
  static constexpr int kLines = Shape::kRows + Shape::kColumns;
  static constexpr int kLinesPerPass = Shape::kThreads / kPiecesPerKTile;
  static constexpr int kPasses = kLines / kLinesPerPass;
  static_assert(Shape::kRows % kLinesPerPass == 0 && kLines % kLinesPerPass == 0, "whole passes");

  __device__ OperandPieces(const Loader& a, const HalfWeights& b, TileOrigin origin)
      : a_(a), b_(b), first_column_(origin.column), cursor_(a.cursor(piece())) {
#pragma unroll
    for (int pass = 0; pass < kRowPasses; ++pass) rows_[pass] = a.row(origin.row + line(pass));
  }

  __device__ static int line(int pass) {
    return threadIdx.x / kPiecesPerKTile + pass * kLinesPerPass;
  }
  __device__ static int piece() { return threadIdx.x % kPiecesPerKTile; }

  // Calls fetch(pass, address, exists) for each of this thread's pieces of a k-tile. The k-tiles
  // must come in order. With kPermuted, B's columns come as AccumulatorTile::column_staged_at asks.
  template <bool kPermuted, class Fetch>
  __device__ __forceinline__ void for_each_piece(int k_tile, const Fetch& fetch) {
#pragma unroll
    for (int pass = 0; pass < kRowPasses; ++pass) {
      fetch(pass, a_.address(rows_[pass], cursor_), a_.has(rows_[pass], cursor_));
    }
#pragma unroll
    for (int i = 0; i < Shape::kColumns; i += kLinesPerPass) {
      const int position = line(0) + i % 32;
      const int column =
          first_column_ + i / 32 * 32 +
          (kPermuted ? AccumulatorTile<Shape>::column_staged_at(position) : position);
      fetch(kRowPasses + i / kLinesPerPass, b_.at(k_tile, column, piece()), column < b_.columns);
    }
    a_.advance(cursor_);
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  // Starts the copies of a k-tile into a swizzled stage, for mma.sync or wgmma.
  __device__ __forceinline__ void copy_async(int k_tile, uint32_t stage) {
    const uint32_t first = stage + swizzled_offset(line(0), piece());
    for_each_piece<true>(k_tile, [&](int pass, const EightHalves* address, bool exists) {
      ptx::cp_async_zfill(first + pass * kLinesPerPass * kSwizzledRowBytes, address, exists);
    });
  }
#endif

 private:
  static constexpr int kRowPasses = Shape::kRows / kLinesPerPass;

  const Loader& a_;
  const HalfWeights& b_;
  int first_column_;
  typename Loader::Cursor cursor_;
  typename Loader::Row rows_[kRowPasses];
};

}  // namespace cuda
}  // namespace onecu
