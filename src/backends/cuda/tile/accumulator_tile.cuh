// What every fp16 mainloop hands to the epilogue, so that an epilogue is written once for all.
#pragma once

#include "backends/cuda/tile/lanes.cuh"

namespace onecu {
namespace cuda {

// The first row and column of a block's tile of the result.
struct TileOrigin {
  int row, column;
};

// A block's tile, which its warps share as a grid of warp tiles.
template <int kRowCount, int kColumnCount, int kWarpRowCount, int kWarpColumnCount>
struct TileShape {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  static constexpr int kWarpRows = kWarpRowCount, kWarpColumns = kWarpColumnCount;
  static constexpr int kWarpsDown = kRows / kWarpRows, kWarpsAcross = kColumns / kWarpColumns;
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross;
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 32 == 0, "see AccumulatorTile");

  // Where this thread's warp starts within the block's tile.
  __device__ static int warp_row() { return threadIdx.x / 32 / kWarpsAcross * kWarpRows; }
  __device__ static int warp_column() { return threadIdx.x / 32 % kWarpsAcross * kWarpColumns; }
};

// A thread's share of its warp's tile. Lane 4g + t holds rows g, g + 8, ..., and of every 32
// columns the eight from 8t, which it can store with one 16-byte instruction.
template <class Shape>
struct AccumulatorTile {
  static constexpr int kRows = Shape::kWarpRows / 8, kPieces = Shape::kWarpColumns / 32;

  float at[kRows][kPieces][8];

  // Of at[i][j], within the block's tile.
  __device__ static int row(int i) { return Shape::warp_row() + lane_row() + 8 * i; }
  __device__ static int piece(int j) { return Shape::warp_column() / 8 + lane_pair() + 4 * j; }

  // mma.sync and wgmma give a lane two neighbouring columns of every eight. Staging this column of
  // B at `position` makes a lane's four such pairs neighbours in the result.
  __device__ static int column_staged_at(int position) {
    return (position & ~30) | (position & 6) << 2 | (position & 24) >> 2;
  }

  // Takes over the registers of such a product: [16 rows][8 positions][4], flattened.
  __device__ __forceinline__ static AccumulatorTile from_fragments(const float* fragments) {
    AccumulatorTile tile;
#pragma unroll
    for (int n = 0; n < kRows * kPieces * 8; ++n) {
      const int i = n / (8 * kPieces), j = n / 8 % kPieces, e = n % 8;
      tile.at[i][j][e] = fragments[(i / 2 * kPieces + j) * 16 + e / 2 * 4 + i % 2 * 2 + e % 2];
    }
    return tile;
  }
};

}  // namespace cuda
}  // namespace onecu
