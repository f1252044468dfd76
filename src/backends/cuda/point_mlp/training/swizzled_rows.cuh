// What the Hopper kernels of a training layer share. A block has two warpgroups, and takes tiles of
// 128 rows. Each warp moves its own 16 rows between memory and shared memory, so only the product
// that sums over the rows needs a barrier.
//
// In shared memory a matrix is one or two slabs of 64 columns, in the swizzle of tile/swizzle.cuh.
// A matrix of 16 columns uses the front of one slab.
#pragma once

#include <algorithm>
#include <type_traits>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_products_wmma.h"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/wgmma_transposed.cuh"
#include "backends/cuda/tile/lanes.cuh"
#include "backends/cuda/tile/swizzle.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace swizzled_rows {

constexpr int kThreads = 256;
constexpr int kTileRows = 128;
constexpr int kWarpRows = 16;
constexpr int kSlabBytes = kTileRows * kSwizzledRowBytes;
constexpr int kOnesBytes = 8 * kSwizzledRowBytes;
constexpr int kBiasBytes = 1024;  // Padded, so that what follows starts a swizzle pattern.

__host__ __device__ constexpr int bytes_of(int rows, int columns) {
  return rows * (columns > 64 ? 2 : 1) * kSwizzledRowBytes;
}

// With weights for each cloud, y is the cloud, and large clouds of unequal
// sizes get more blocks, so that the load evens out.
inline dim3 blocks_for(const Segments& segments, bool per_cloud, int blocks_per_sm = 1) {
  const int clouds = per_cloud ? segments.count : 1;
  const int64_t rows = ceil_div(segments.rows, clouds);
  int64_t shares = std::max(blocks_per_sm * gpu_info().multiprocessors / clouds, 1);
  if (rows * clouds != segments.rows && rows > 2048 * shares) shares *= 4;
  return dim3(std::min(shares, ceil_div(rows, kTileRows)), clouds);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The tiles of this block: every gridDim.x-th one of its cloud, or of the whole batch.
struct BlockTiles {
  __device__ BlockTiles(const Segments& segments, bool per_cloud, bool from_the_end) {
    const int begin = static_cast<int>(per_cloud ? segments.begin(blockIdx.y) : 0);
    end = static_cast<int>(per_cloud ? segments.end(blockIdx.y) : segments.rows);
    const int all = (end - begin + kTileRows - 1) / kTileRows;
    count = (all + gridDim.x - 1 - blockIdx.x) / gridDim.x;
    first = begin + (from_the_end ? all - 1 - blockIdx.x : blockIdx.x) * kTileRows +
            threadIdx.x / 32 * kWarpRows;
    step = (from_the_end ? -kTileRows : kTileRows) * static_cast<int>(gridDim.x);
  }

  // The first of this warp's rows in a tile.
  __device__ int row(int tile) const { return first + tile * step; }
  // Bit r says that the warp's row r exists.
  __device__ uint32_t present(int tile) const {
    return (1U << min(::max(end - row(tile), 0), kWarpRows)) - 1;
  }

  int first, step, count, end;
};

// A warp's rows of one tile in shared memory.
template <int kWidth>
class WarpRows {
 public:
  using Fragments = uint32_t[kWidth / 4];  // In the order of wgmma's A, and of its accumulators.

  __device__ explicit WarpRows(char* tile)
      : own_(tile + threadIdx.x / 32 * kWarpRows * kSwizzledRowBytes) {}

  // Row r is zeros unless bit r of `wanted` is set.
  __device__ __forceinline__ void start_copy(const uint16_t* data, int row, uint32_t wanted) const {
    const uint4* source = pieces_from(data, row);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      ptx::cp_async_zfill(ptx::shared_address(piece(i)), source + 32 * i,
                          (wanted >> row_in(i) & 1) != 0);
    }
  }

  __device__ __forceinline__ void copy_out(uint16_t* data, int row, uint32_t wanted) const {
    uint4* target = const_cast<uint4*>(pieces_from(data, row));
    uint4 pieces[kPasses];
#pragma unroll
    for (int i = 0; i < kPasses; ++i) pieces[i] = *piece(i);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      if ((wanted >> row_in(i) & 1) != 0) target[32 * i] = pieces[i];
    }
  }

  __device__ __forceinline__ void read(Fragments& to) const {
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) ptx::ldmatrix(to + 4 * step, fragment(step));
  }

  __device__ __forceinline__ void write(const Fragments& from) const {
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) ptx::stmatrix(fragment(step), from + 4 * step);
  }

 private:
  static constexpr int kRowPieces = kWidth / 8;
  static constexpr int kPasses = kWarpRows * kRowPieces / 32;

  __device__ static const uint4* pieces_from(const uint16_t* data, int row) {
    return reinterpret_cast<const uint4*>(data + static_cast<int64_t>(row) * kWidth) +
           threadIdx.x % 32;
  }
  __device__ static int row_in(int pass) {
    return pass * (32 / kRowPieces) + threadIdx.x % 32 / kRowPieces;
  }
  __device__ uint4* piece(int pass) const {
    const int column = threadIdx.x % kRowPieces;
    return reinterpret_cast<uint4*>(own_ + column / 8 * kSlabBytes +
                                    swizzled_offset(row_in(pass), column % 8));
  }
  __device__ uint32_t fragment(int step) const {
    const int lane = threadIdx.x % 32;
    return ptx::shared_address(own_) + step / 4 * kSlabBytes +
           swizzled_offset(lane % 16, step % 4 * 2 + lane / 16);
  }

  char* const own_;
};

// All ones for a register of Fragments whose row is among `rows`, and otherwise zero.
__device__ __forceinline__ uint32_t row_mask(uint32_t rows, int fragment) {
  return (rows >> (lane_row() + fragment % 2 * 8) & 1) != 0 ? ~0U : 0U;
}

// A row-major fp32 matrix on its way to shared memory, where it has kRows x kColumns halves. The
// constructor only starts the loads.
template <int kRows, int kColumns>
class StagedWeights {
 public:
  // With `split`, the columns from kMaxSplitWidth on repeat the first ones.
  __device__ __forceinline__ StagedWeights(const float* source, int rows, int columns,
                                           bool split = false) {
    const int column = split ? 0 : own_column();
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      load_eight(source + row_in(i) * columns + column, 1, row_in(i) < rows ? columns - column : 0,
                 values_[i]);
    }
  }

  __device__ __forceinline__ void write(char* shared, float factor = 1) {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
#pragma unroll
      for (float& value : values_[i]) value *= factor;
      const uint4 piece = pack(values_[i]);
      unpack(piece, values_[i]);
      if (row_in(i) >= kRows) break;
      *reinterpret_cast<uint4*>(shared + own_column() / 64 * kRows * kSwizzledRowBytes +
                                swizzled_offset(row_in(i), own_column() % 64 / 8)) = piece;
    }
  }

  // After write(), offsets[row] = the rounded row times `centre`, which the caller has loaded from
  // own_column() on. Rounded weights are what the points will meet.
  __device__ __forceinline__ void multiply(const float (&centre)[8], float* offsets) const {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) sum += values_[i][j] * centre[j];
      sum = sum_among_lanes<kRowPieces>(sum);
      if (own_column() == 0 && row_in(i) < kRows) offsets[row_in(i)] = sum;
    }
  }

  __device__ static int own_column() { return threadIdx.x % kRowPieces * 8; }

  // The operand B of one step, where a row is an n.
  __device__ static ptx::MatrixDescriptor by_rows(const char* shared, int step) {
    return ptx::MatrixDescriptor::at(ptx::shared_address(shared)) +
           (step / 4 * kRows * kSwizzledRowBytes + step % 4 * 32);
  }
  // The same where a row is a k.
  __device__ static ptx::TransposedDescriptor by_columns(const char* shared, int step) {
    return ptx::TransposedDescriptor::at(ptx::shared_address(shared), kRows * kSwizzledRowBytes)
        .step(step);
  }

 private:
  static constexpr int kRowPieces = kColumns / 8;
  static constexpr int kPasses = (kRows * kRowPieces + kThreads - 1) / kThreads;

  __device__ static int row_in(int pass) {
    return pass * (kThreads / kRowPieces) + threadIdx.x / kRowPieces;
  }

  float values_[kPasses][8];
};

// Starts each accumulator of a thread at its column's entry of `bias`, which is in shared memory.
template <int kCount>
__device__ __forceinline__ void start_from_bias(float (&sums)[kCount], const float* bias) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float2 pair = *reinterpret_cast<const float2*>(bias + 2 * i + 2 * lane_pair());
    sums[i] = sums[i + 2] = pair.x;
    sums[i + 1] = sums[i + 3] = pair.y;
  }
}

// a' b and the sums of a's columns, over all of the block's tiles. Each warpgroup takes its own 64
// rows of a tile, so the two never wait for each other, and one's products overlap the other's
// epilogue. If a and b both have 128 columns they are the same, and the lower left quarter of the
// result is left out.
template <int kA, int kB>
class TileProducts {
 public:
  // A barrier for the whole block must follow.
  __device__ explicit TileProducts(char* ones)
      : warpgroup_(warpgroup_index()), ones_(ptx::MatrixDescriptor::at(ptx::shared_address(ones))) {
    static_assert(kOnesBytes == 4 * kThreads, "");
    reinterpret_cast<__half2*>(ones)[threadIdx.x] = __float2half2_rn(1);
  }

  // A barrier for the warps whose rows meet in a product.
  __device__ __forceinline__ void sync() const { ptx::barrier_sync(1 + warpgroup_, 128); }

  __device__ __forceinline__ void issue(const char* a_tile, const char* b_tile) {
    ptx::wgmma_fence();
    upper_.issue(own_rows(a_tile), own_rows(b_tile), ones_);
    if (kA == 128)
      lower_.issue(own_rows(a_tile + kSlabBytes), own_rows(b_tile + kLowerLeft / 64 * kSlabBytes),
                   ones_);
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void wait() {
    ptx::wgmma_wait();
    upper_.pin();
    if (kA == 128) lower_.pin();
  }

  // Writes the block's part. `scratch` is shared memory that the tiles no longer need. The first
  // warpgroup writes the upper band, and the second the lower.
  __device__ __forceinline__ void write(const ProductParts& parts, char* scratch) {
    float* const for_upper = reinterpret_cast<float*>(scratch) + threadIdx.x % 128;
    float* const for_lower = for_upper + (kB / 2 + 2) * 128;
    float* part = parts.at(0, blockIdx.y * gridDim.x + blockIdx.x);
    __syncthreads();
    if (warpgroup_ == 1) upper_.hand_over(for_upper);
    if (warpgroup_ == 0 && kA == 128) lower_.hand_over(for_lower);
    __syncthreads();
    if (warpgroup_ == 0) upper_.write(for_upper, part, part + kA * kB);
    if (warpgroup_ == 1 && kA == 128)
      lower_.write(for_lower, part + 64 * kB + kLowerLeft, part + kA * kB + 64);
  }

 private:
  static constexpr int kLowerLeft = kB == 128 ? 64 : 0;

  // 64 rows of the result.
  template <int kColumns>
  struct Band {
    __device__ __forceinline__ void issue(ptx::TransposedDescriptor a, ptx::TransposedDescriptor b,
                                          ptx::MatrixDescriptor ones) {
#pragma unroll
      for (int step = 0; step < 4; ++step) ptx::wgmma(products, a.step(step), b.step(step));
#pragma unroll
      for (int step = 0; step < 4; ++step) ptx::wgmma(sums, a.step(step), ones);
    }

    __device__ __forceinline__ void pin() {
      ptx::pin_registers(products), ptx::pin_registers(sums);
    }

    __device__ __forceinline__ void hand_over(float* shared) const {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) shared[(2 + i) * 128] = products[i];
      shared[0] = sums[0], shared[128] = sums[2];
    }

    __device__ __forceinline__ void write(const float* others, float* corner,
                                          float* row_sums) const {
      const int row = wgmma_row();
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 2) {
        *reinterpret_cast<float2*>(corner + (row + i % 4 * 4) * kB + i / 4 * 8 +
                                   2 * lane_pair()) = {products[i] + others[(2 + i) * 128],
                                                       products[i + 1] + others[(3 + i) * 128]};
      }
      if (lane_pair() != 0) return;
      row_sums[row] = sums[0] + others[0];
      row_sums[row + 8] = sums[2] + others[128];
    }

    float products[kColumns / 2] = {};
    float sums[4] = {};
  };

  __device__ ptx::TransposedDescriptor own_rows(const char* slab) const {
    return ptx::TransposedDescriptor::at(ptx::shared_address(slab) + warpgroup_ * kSlabBytes / 2,
                                         kSlabBytes);
  }

  const int warpgroup_;
  const ptx::MatrixDescriptor ones_;
  Band<kB> upper_;
  Band<kB - kLowerLeft> lower_;
};
#endif

}  // namespace swizzled_rows
}  // namespace cuda
}  // namespace onecu
