// Step 3 of tile_bounds.h with wgmma. A block takes an equal, contiguous share of the tiles, and
// its four warpgroups claim them one at a time from a shared counter. A warpgroup runs the small
// layers on its tile, and leaves the result in shared memory as wgmma's B operand. It then gathers
// the weights of the open channels into registers as the A operand, 64 channels for each product.
// Neighbouring tiles leave much the same channels open, so those weights stay in L1.
//
// It has its own mainloop because pruning must give the dense kernel's bits. On an H100, PointNet
// takes 12.3 ms on the test set with pruning, and 135 ms on the shared wgmma mainloop.
#include "backends/cuda/point_mlp/pruned/finish_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

using namespace warpgroup_layers;

constexpr int kWarpgroups = 4;
constexpr int kThreads = 128 * kWarpgroups;
constexpr int kBlocksPerSm = 2;  // They run in two waves, which evens out unequal shares.
constexpr int kListChannels = 8 * 128;

// What the warps of a warpgroup tell each other.
struct alignas(16) WarpgroupState {
  unsigned longest_residuals[4];  // Each warp's greatest |r| squared, as bits.
  int open_counts[4];             // Of even channels in the low half, and odd ones in the high.
  int next_tile;
};

struct Shared {
  char tiles[kWarpgroups][2 * kSlabBytes];
  uint16_t lists[kWarpgroups][kListChannels];
  WarpgroupState states[kWarpgroups];
  int next_free_tile;
  SmallWeights small;
};
// With up to one narrow layer, an SM then keeps 156 KB for L1.
static_assert(sizeof(Shared) - kSlabBytes <= 99 * 1024, "");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

class Warpgroup {
 public:
  __device__ Warpgroup(const PointMlpArgs& args, Shared& shared, const void* last_in_lanes)
      : args_(args),
        shared_(shared),
        last_(static_cast<const uint16_t*>(last_in_lanes)),
        warpgroup_index_(warpgroup_index()) {}

  // Works through the tiles from `begin` up to `end`, together with the other warpgroups.
  __device__ __forceinline__ void finish_run(const Tiles& tiles, const TileBounds& bounds,
                                             int cloud, int begin, int end) {
    const int out = args_.layers[args_.depth - 1].out;
    WarpgroupState& state = shared_.states[warpgroup_index_];
    const auto points_of = [&](int64_t tile) {
      return tiles.points + kTilePoints * tile + 16 * warp();
    };
    const auto slacks_of = [&](int64_t tile, int first) {
      return reinterpret_cast<const uint4*>(bounds.slacks + tile * out) +
             min(first / 8 + thread(), out / 8 - 1);
    };
    bool finite = true;
    for (int tile = begin + warpgroup_index_; tile < end;) {
      const auto* points = reinterpret_cast<const float4*>(points_of(tile)) + lane_row();
      const float4 point0 = __ldg(points), point1 = __ldg(points + 8);
      uint4 slacks = __ldcs(slacks_of(tile, 0));
      const float2 xyz[3] = {{point0.x, point1.x}, {point0.y, point1.y}, {point0.z, point1.z}};
#pragma unroll
      for (const float2& x : xyz) finite &= is_finite(x.x) & is_finite(x.y);
      auto narrow = shared_.small.run_first_layer(xyz);
      finite &= narrow.finite();
#pragma unroll 1
      for (int slab = 0; slab < args_.depth - 3; ++slab) {
        narrow = shared_.small.run_hidden_layer<kNarrowWidth>(slab, narrow);
        finite &= narrow.finite();
      }
      const auto wide = shared_.small.run_hidden_layer<kWideWidth>(args_.depth - 3, narrow);
      const unsigned longest =
          __reduce_max_sync(~0U, longest_residual(wide, points_of(tile), bounds.models[tile]));
      // The activations need no test of their own while r is finite, since r is computed from them.
      if (longest >= __float_as_uint(INFINITY)) finite &= wide.finite();
      if (threadIdx.x % 32 == 0) state.longest_residuals[warp()] = longest;
      if (thread() == 0) state.next_tile = atomicAdd(&shared_.next_free_tile, 1);
      sync();  // After this, no warp still reads the previous tile from shared memory.

      const uint4 residuals = *reinterpret_cast<const uint4*>(state.longest_residuals);
      const uint32_t residual =
          residual_limit(max(max(residuals.x, residuals.y), max(residuals.z, residuals.w)));
      const int next_tile = state.next_tile;
      if (next_tile < end && threadIdx.x % 32 < 8) {
        ptx::prefetch_to_l1(points_of(next_tile) + threadIdx.x % 8 * 2);
        ptx::prefetch_to_l1(bounds.models[next_tile].pairs + 64 * warp() + threadIdx.x % 8 * 8);
      }
      store_tile(wide);
#pragma unroll 1
      for (int first = 0; first < args_.width; first += kListChannels) {
        if (first > 0) slacks = __ldcs(slacks_of(tile, first));
        const int count = list_channels(slacks, args_.width - first, residual);
        if (thread() == 0) count_products(bounds, 1, count);
        multiply_listed(cloud, first, count);
      }
      tile = next_tile;
    }
    if (!finite) report_not_finite(args_, cloud);
  }

 private:
  __device__ static int thread() { return threadIdx.x % 128; }
  __device__ static int warp() { return threadIdx.x / 32 % 4; }
  __device__ void sync() const { ptx::barrier_sync(1 + warpgroup_index_, 128); }

  __device__ __forceinline__ void store_tile(const Activations<16, kWideWidth>& wide) const {
#pragma unroll
    for (int step = 0; step < kWideWidth / 16; ++step) {
      ptx::stmatrix(
          fragment_in_slab(shared_.tiles[warpgroup_index_] + step / 4 * kSlabBytes, step % 4),
          wide.pairs[0] + 4 * step);
    }
    ptx::fence_proxy_async();
  }

  // Lists those channels whose slack does not exceed `residual`, and returns how many. Even and odd
  // channels alternate for as long as both last, since they lie in different banks.
  __device__ __forceinline__ int list_channels(uint4 slacks, int channels,
                                               uint32_t residual) const {
    const int first = thread() / 4 * 32;
    uint32_t open[4];  // The low and the high half are each 1 or 0.
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      open[j] = ~ptx::greater_halves(word(slacks, j), residual) &
                (first < channels ? half_pair::kLowestBits : 0);
    }
    const int own = open[0] + open[1] + open[2] + open[3];
    const int through = warp_inclusive_sum(own);
    int* counts = shared_.states[warpgroup_index_].open_counts;
    if (threadIdx.x % 32 == 31) counts[warp()] = through;
    sync();
    const int4 warp_counts = *reinterpret_cast<const int4*>(counts);
    const int totals = warp_counts.x + warp_counts.y + warp_counts.z + warp_counts.w;
    const int paired = min(totals & 0xffff, totals >> 16);
    int ranks = through - own + (warp() > 0 ? warp_counts.x : 0) +
                (warp() > 1 ? warp_counts.y : 0) + (warp() > 2 ? warp_counts.z : 0);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        const int rank = odd ? ranks >> 16 : ranks & 0xffff;
        if (open[j] >> 16 * odd & 1) {
          shared_.lists[warpgroup_index_][rank + min(rank + odd, paired)] =
              first + 8 * j + 2 * lane_pair() + odd;
        }
      }
      ranks += open[j];
    }
    sync();
    return (totals & 0xffff) + (totals >> 16);
  }

  // Multiplies the tile by the listed channels, which are the rows of each product. All four warps
  // must issue a wgmma, so one that has no channels left multiplies stale weights and drops the
  // result.
  __device__ __forceinline__ void multiply_listed(int cloud, int first, int count) const {
    const uint16_t* list = shared_.lists[warpgroup_index_] + 16 * warp() + lane_row();
    const int own_count = count - 16 * warp();
    const auto tile =
        ptx::MatrixDescriptor::at(ptx::shared_address(shared_.tiles[warpgroup_index_]));
    WeightRows<kWideWidth> rows[2] = {};
    int channels[2] = {};
    const auto start_loading = [&](int done) {
      if (done >= own_count) return;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const bool listed = done + 8 * i + lane_row() < own_count;
        channels[i] = listed ? first + list[done + 8 * i] : args_.width;
        rows[i].load({last_, static_cast<unsigned>(listed ? channels[i] : lane_row() % 2)});
      }
    };
    start_loading(0);
    float accumulators[32] = {};
#pragma unroll 1
    for (int done = 0; done < count; done += 64) {
      // The product needs registers of its own, because the next rows are loaded while it runs.
      uint32_t weights[kWideWidth / 4];
#pragma unroll
      for (int i = 0; i < kWideWidth / 4; ++i)
        weights[i] = ptx::forced_copy(word(rows[i % 2].pieces[i / 8], i / 2 % 4));
      ptx::pin_registers(weights);
      ptx::wgmma_fence();
      start_wide_product(accumulators, weights, tile);
      ptx::wgmma_commit();
      // Even lanes finish the first of the lane's two channels, and odd lanes the second.
      const bool odd = threadIdx.x % 2 == 1;
      const int channel = odd ? channels[1] : channels[0];
      start_loading(done + 64);
      ptx::wgmma_wait(accumulators);
      if (done >= own_count) continue;
      float maxima[4] = {accumulators[0], accumulators[1], accumulators[2], accumulators[3]};
#pragma unroll
      for (int i = 4; i < 32; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], accumulators[i]);
      const float row0_max = fmaxf(maxima[0], maxima[1]), row1_max = fmaxf(maxima[2], maxima[3]);
      float maximum =
          fmaxf(odd ? row1_max : row0_max, __shfl_xor_sync(~0U, odd ? row0_max : row1_max, 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, 2));
      merge_maximum(args_, cloud, lane_pair() < 2 ? channel : args_.width, maximum);
    }
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const uint16_t* const last_;
  const int warpgroup_index_;
};
#endif

__global__ void __launch_bounds__(kThreads, 1)
    finish_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_finish_shared[];
  Shared& shared = wgmma_finish_shared[0];
  Warpgroup warpgroup(args, shared, bounds.last_in_lanes);
  const int64_t tile_count = *tiles.group_count * kGroupTiles;
  const int share_end = static_cast<int>(tile_count * (blockIdx.x + 1) / gridDim.x);
  for (int begin = static_cast<int>(tile_count * blockIdx.x / gridDim.x); begin < share_end;) {
    const int cloud = __ldg(&tiles.boxes[begin].cloud), end = __ldg(&tiles.boxes[begin].end);
    if (threadIdx.x == 0) shared.next_free_tile = begin + kWarpgroups;
    shared.small.load(args, cloud, kThreads);
    __syncthreads();
    warpgroup.finish_run(tiles, bounds, cloud, begin, min(end, share_end));
    __syncthreads();
    begin = static_cast<int>(round_up(end, kGroupTiles));
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_finish

void finish_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  using wgmma_finish::Shared;
  const auto kernel = wgmma_finish::finish_tiles_wgmma;
  ONECU_CUDA_CALL(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  const size_t bytes = sizeof(Shared) - warpgroup_layers::SmallWeights::unused_bytes(args);
  kernel<<<wgmma_finish::kBlocksPerSm * gpu_info().multiprocessors, wgmma_finish::kThreads, bytes,
           current_stream()>>>(args, tiles, bounds);
  check_launch("finish_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
