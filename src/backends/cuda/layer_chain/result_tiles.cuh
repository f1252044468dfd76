// The epilogues of a layer chain's products, for a block of two warpgroups.
//
// The weight is wgmma's A and the rows are its B. A thread therefore holds two channels of many
// rows, and their sums and maxima need almost no shuffles. stmatrix turns the result back into
// rows.
#pragma once

#include "backends/cuda/layer_chain/layer_product.h"
#include "backends/cuda/layer_chain/slab_loaders.cuh"
#include "backends/cuda/ptx/transposed_operands.cuh"
#include "backends/cuda/tile/lanes.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kWeightBlockBytes = 2 * PackedWeight::kBlockHalves;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// With two slabs, each warpgroup takes one of them. With one, each takes half of the rows.
template <int kSlabs>
struct ResultTile {
  static constexpr int kRows = kSlabs * kTileRows / 2;
  using Accumulators = float[kRows / 2];

  // These four shuffle, so a whole warp must call them together.
  __device__ static int slab() { return kSlabs == 2 ? warpgroup_index() : 0; }
  __device__ static int row() { return kSlabs == 2 ? 0 : kRows * warpgroup_index(); }
  // Of the sums over rows, the one that this warpgroup adds to.
  __device__ static int part() {
    return kSlabs == 2 ? blockIdx.y : 2 * blockIdx.y + warpgroup_index();
  }
  // The first of this thread's two. The other is eight further on.
  __device__ static int channel() { return (first_slab() + slab()) * kSlab + wgmma_row(); }

  __device__ static int first_slab() { return kSlabs * blockIdx.x; }

  // For the transposed ldmatrix and stmatrix of accumulators 8 * step to 8 * step + 7.
  __device__ static uint32_t fragment(const char* tile, int step) {
    constexpr int kWarpgroupBytes = kSlabs * kSlabBytes / 2;
    const int lane = threadIdx.x % 32, piece = threadIdx.x / 32 % 4 * 2 + lane / 8 % 2;
    return ptx::shared_address(tile) + threadIdx.x / 128 * kWarpgroupBytes +
           swizzled_offset(lane / 16 * 8 + lane % 8, piece) + 16 * step * kSwizzledRowBytes;
  }

  __device__ __forceinline__ static void stage(const Accumulators& d, char* tile, int step) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = rounded_pair(d[8 * step + 2 * i], d[8 * step + 2 * i + 1]);
    ptx::stmatrix_transposed(fragment(tile, step), pairs);
  }

  __device__ __forceinline__ static void start_copy(const Rows& from, int rows, int first_row,
                                                    char* tile) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int existing = OwnPieces::count(from, rows, first_row, first_slab() + slab);
      const uint16_t* own =
          from.at(first_row + OwnPieces::row(), OwnPieces::column(first_slab() + slab));
#pragma unroll
      for (int i = 0; i < OwnPieces::kRows; ++i) {
        ptx::cp_async_zfill(ptx::shared_address(tile) + slab * kSlabBytes + OwnPieces::offset(i),
                            i < existing ? own + i * from.stride : from.data, i < existing);
      }
    }
  }

  // Each thread reads only the pieces that it overwrites next, so no barrier need follow.
  __device__ __forceinline__ static void write(const char* tile, const Rows& to, int rows,
                                               int first_row) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int existing = OwnPieces::count(to, rows, first_row, first_slab() + slab);
      uint16_t* own = to.at(first_row + OwnPieces::row(), OwnPieces::column(first_slab() + slab));
      OwnPieces pieces;
      pieces.reload(tile + slab * kSlabBytes);
#pragma unroll
      for (int i = 0; i < OwnPieces::kRows; ++i, own = ptx::opaque(own + to.stride)) {
        const uint32_t* pairs = pieces.pairs[i];
        const uint4 piece{pairs[0], pairs[1], pairs[2], pairs[3]};
        if (i < existing) __stwb(reinterpret_cast<uint4*>(own), piece);
      }
    }
  }

  __device__ static void write_sums(const ChannelSums (&own)[2], const PartialSums& to) {
    const int first = channel(), own_part = part();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const ChannelSums sums{sum_among_lanes<4>(own[i].sum), sum_among_lanes<4>(own[i].product),
                             -least_among_lanes<4>(-own[i].largest), 0};
      if (lane_pair() == 0) to.at(first + 8 * i, own_part) = sums;
    }
  }
};

template <int kSlabs>
class ForwardEpilogue {
 public:
  using Tile = ResultTile<kSlabs>;

  __device__ ForwardEpilogue(const ForwardResult& result, float /*scale*/)
      : is_active_(Tile::channel() < result.z.stride) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = Tile::channel() + 8 * i;
      const bool falls =
          result.directions != nullptr && channel < result.width && result.directions[channel] < 0;
      signs_[i] = falls ? 0x80000000 : 0;
    }
  }

  __device__ static void fetch(const ForwardResult& /*result*/, int /*rows*/, int /*first_row*/,
                               char* /*tile*/) {}

  __device__ __forceinline__ void run(const ForwardResult& result, typename Tile::Accumulators& d,
                                      int rows, int first_row, char* tile) {
    if (is_active_) {
#pragma unroll
      for (int i = 0; i < Tile::kRows / 2; ++i) {
        ChannelSums& sums = sums_[i / 2 % 2];
        sums.sum += d[i], sums.product = fmaf(d[i], d[i], sums.product);
      }
      if (result.winners.data != nullptr) find_winners(result, d, rows, first_row);
    }
    __syncthreads();  // The tile takes the place of the operand.
    if (is_active_) {
#pragma unroll
      for (int step = 0; step < Tile::kRows / 16; ++step) Tile::stage(d, tile, step);
    }
    __syncthreads();
    Tile::write(tile, result.z, rows, first_row);
  }

  __device__ void finish(const ForwardResult& result) const {
    if (is_active_) Tile::write_sums(sums_, result.sums);
  }

 private:
  // Keys first get the bits of their place that the accumulator's number decides, and the winner
  // among a thread's rows then gets those of the thread.
  __device__ __forceinline__ void find_winners(const ForwardResult& result,
                                               const typename Tile::Accumulators& d, int rows,
                                               int first_row) const {
    const int last_of_group = (1 << result.winners.shift) - 1;
    const uint32_t own_bits = Tile::row() + 2 * lane_pair();
    const int own_row = first_row + Tile::row(), channel = Tile::channel() + lane_pair() % 2 * 8;
    float best[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int eight = 0; eight < Tile::kRows / 8; ++eight) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t value = (__float_as_uint(d[4 * eight + i]) | kPlaceBits) ^ signs_[i / 2];
        best[i / 2] = fmaxf(best[i / 2], __uint_as_float(value ^ (8 * eight + i % 2)));
      }
      if ((8 * (eight + 1) & last_of_group) != 0) continue;
      // Lanes 0 and 2 of four finish the first channel, and lanes 1 and 3 the second.
      const bool second = lane_pair() % 2 != 0;
      const float kept = __uint_as_float(__float_as_uint(second ? best[1] : best[0]) ^ own_bits);
      const float sent = __uint_as_float(__float_as_uint(second ? best[0] : best[1]) ^ own_bits);
      float key = fmaxf(kept, __shfl_xor_sync(~0U, sent, 1));
      key = fmaxf(key, __shfl_xor_sync(~0U, key, 2));
      const int row = own_row + 8 * eight;
      if (lane_pair() < 2 && row < rows) {
        const int64_t group = row >> result.winners.shift;
        result.winners.data[group * result.z.stride + channel] =
            __uint_as_float(__float_as_uint(key) ^ (second ? signs_[1] : signs_[0]));
      }
      best[0] = best[1] = -INFINITY;
    }
  }

  bool is_active_;
  uint32_t signs_[2];
  ChannelSums sums_[2] = {};
};

template <int kSlabs>
class BackwardEpilogue {
 public:
  using Tile = ResultTile<kSlabs>;

  __device__ BackwardEpilogue(const BackwardResult& result, float scale)
      : is_active_(Tile::channel() < result.g.stride) {
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) *result.scale = scale;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      maps_[i] = is_active_ && result.x.is_mapped ? result.x.maps[Tile::channel() + 8 * i]
                                                  : ActivationMap{};
    }
  }

  // Starts the copy of the z that decides the ReLU, which the result will replace.
  __device__ __forceinline__ static void fetch(const BackwardResult& result, int rows,
                                               int first_row, char* tile) {
    if (result.x.is_mapped) Tile::start_copy(result.x.z, rows, first_row, tile);
  }

  __device__ __forceinline__ void run(const BackwardResult& result, typename Tile::Accumulators& d,
                                      int rows, int first_row, char* tile) {
    if (is_active_) {
#pragma unroll
      for (int step = 0; step < Tile::kRows / 16; ++step) {
        if (result.x.is_mapped) gate(d, tile, step);
        Tile::stage(d, tile, step);
      }
    }
    __syncthreads();
    Tile::write(tile, result.g, rows, first_row);
  }

  __device__ void finish(const BackwardResult& result) const {
    if (is_active_ && result.x.is_mapped) Tile::write_sums(sums_, result.sums);
  }

 private:
  __device__ __forceinline__ void gate(typename Tile::Accumulators& d, const char* tile, int step) {
    uint32_t pairs[4];
    ptx::ldmatrix_transposed(pairs, Tile::fragment(tile, step));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float2 pair = widened_pair(pairs[i / 2]);
      const float z = i % 2 == 0 ? pair.x : pair.y;
      float& g = d[8 * step + i];
      const bool passes = maps_[i / 2 % 2].passes(z);
      g = passes ? g : 0;
      ChannelSums& sums = sums_[i / 2 % 2];
      sums.sum += g, sums.product = passes ? fmaf(g, z, sums.product) : sums.product;
      sums.largest = fmaxf(sums.largest, fabsf(g));
    }
  }

  bool is_active_;
  ActivationMap maps_[2];
  ChannelSums sums_[2] = {};
};

// One warpgroup's 64 x 64 sums of a weight's gradient.
__device__ __forceinline__ void write_gradient_part(const float (&d)[32],
                                                    const GradientParts& parts, int64_t part,
                                                    int out_slab, int in_slab) {
  const int out = out_slab * kSlab + wgmma_row(), in = in_slab * kSlab + 2 * lane_pair();
  float* const own = parts.data + (part * parts.outs + out) * parts.ins + in;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    if (out < parts.outs && in + i / 2 * 8 < parts.ins)
      *reinterpret_cast<float2*>(own + i % 2 * 8 * parts.ins + i / 2 * 8) = {d[2 * i],
                                                                             d[2 * i + 1]};
  }
}
#else
template <int kSlabs>
class ForwardEpilogue;
template <int kSlabs>
class BackwardEpilogue;
#endif

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
