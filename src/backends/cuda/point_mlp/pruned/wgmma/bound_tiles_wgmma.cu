// A block keeps 512 channels of the last layer in registers, as A operands, and takes a contiguous
// share of the slices, which pass through a ring in shared memory. A producer fills that. Each of
// two consumer warpgroups has four products for a slice, on a ping-pong schedule.
//
// It has its own mainloop because the floors must have the dense kernel's bits.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/pruned/wgmma/bound_tiles_wgmma.h"
#include "backends/cuda/ptx/mbarrier.cuh"
#include "backends/cuda/ptx/setmaxnreg.cuh"
#include "backends/cuda/ptx/wgmma_plain.cuh"
#include "backends/cuda/tile/ping_pong.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_bound {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = 32 * kConsumerWarps + 128;
constexpr int kBlockChannels = 512;
constexpr int kStages = 6;

struct StageContents {
  int cloud;  // -1 after the last slice.
  unsigned slice;
};

struct Shared {
  ModelSlice stages[kStages];
  StageContents contents[kStages];
  uint64_t full[kStages], empty[kStages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct RingPosition {
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

// A thread's share of its warpgroup's products: the channels of eight neighbouring tops.
class EightChannels {
  static constexpr int kProducts = 4;
  static constexpr int kFours = ModelSlice::kTiles / FourModels::kTiles;

 public:
  __device__ __forceinline__ EightChannels(const PooledLayer& layer, int first_place)
      : first_(TileTops::channel_at(first_place)) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = min(first_ + TileTops::channel_at(i), layer.width - 1);
      const uint4* pieces = static_cast<const uint4*>(layer.weight) + row * (kWideWidth / 8);
#pragma unroll
      for (int p = 0; p < kWideWidth / 32; ++p) {
        const uint4 piece = __ldg(pieces + 4 * (p ^ row % 2) + lane_pair());
        uint32_t* to = weights_[i / 2] + 8 * p + i % 2;
        to[0] = piece.x, to[2] = piece.y, to[4] = piece.z, to[6] = piece.w;
      }
      floors_[i] = -INFINITY;
    }
    for (auto& weights : weights_) ptx::pin_registers(weights);
  }

  // Of every four tiles, the lane gets the tops of one. `to` is where the first go. It calls
  // meanwhile() while a product runs.
  template <class Work>
  __device__ __forceinline__ void multiply(const PingPong& ping_pong, uint32_t slice, uint16_t* to,
                                           const Work& meanwhile) {
    constexpr int kColumnBytes = sizeof(EightRows::values[0]);
    const auto rows = ptx::PlainDescriptor<sizeof(EightRows), kColumnBytes>::at(slice);
    uint32_t tops[kProducts][kFours];
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      float d[40];
      ping_pong.issue<kWideWidth / 16>([&](int step) {
        ptx::wgmma(d, weights_[i] + 4 * step, rows + 2 * kColumnBytes * step, step > 0);
      });
      if (i == 1) meanwhile();
      ptx::wgmma_wait(d);
      take_product(d, i, tops[i]);
      if (i + 1 < kProducts) ptx::end_basic_block(i);
    }
#pragma unroll
    for (int four = 0; four < kFours; ++four) {
      *reinterpret_cast<uint4*>(to + FourModels::kTiles * four * kTopChannels) = {
          tops[0][four], tops[1][four], tops[2][four], tops[3][four]};
    }
  }

  // Merges the floors into those of `cloud`, and resets them.
  __device__ __forceinline__ void flush(const PooledLayer& layer, int cloud) {
#pragma unroll
    for (int half = 0; half < 8; half += 4) {
      float own = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float floor = fmaxf(floors_[half + i], __shfl_xor_sync(~0U, floors_[half + i], 1));
        floor = fmaxf(floor, __shfl_xor_sync(~0U, floor, 2));
        if (lane_pair() == i) own = floor;
        floors_[half + i] = -INFINITY;
      }
      const int channel = first_ + TileTops::channel_at(half) + lane_pair();
      ptx::atomic_max(layer.floors + int64_t{cloud} * layer.width + channel, own,
                      channel < layer.width);
    }
  }

  __device__ __forceinline__ void store_norms(uint16_t* to) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float squares = 0;
#pragma unroll
      for (int j = 0; j < kWideWidth / 8; ++j) {
        const float2 pair = ptx::from_halves(weights_[i / 2][2 * j + i % 2]);
        squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
      }
      const float norm = ptx::rough_sqrt(warp_layers::sum_over_pairs(squares));
      if (lane_pair() == 0)
        to[i] = __half_as_ushort(__float2half_ru(norm == 0 ? 0 : norm + kNormMargin));
    }
  }

 private:
  __device__ __forceinline__ void take_product(float (&d)[40], int number,
                                               uint32_t (&tops)[kFours]) {
    const auto top = [&](int i) {
      return d[i] + fabsf(d[i + 1]) + fabsf(d[i + 4]) + fabsf(d[i + 5]);
    };
#pragma unroll
    for (int four = 0; four < kFours; ++four)
      tops[four] = ptx::to_finite_halves(top(8 * four), top(8 * four + 2));
#pragma unroll
    for (int i = 8 * kFours; i < 40; ++i) {
      float& floor = floors_[2 * number + i / 2 % 2];
      floor = fmaxf(floor, d[i]);
    }
    ptx::pin_registers(tops);
    ptx::pin_registers(floors_);
  }

  const int first_;
  uint32_t weights_[kProducts][kWideWidth / 4];
  float floors_[8];
};

// For one thread. It leaves out the slices that are all padding.
__device__ __forceinline__ void produce(const Tiles& tiles, const TileTops& tops, unsigned begin,
                                        unsigned end, Shared& shared) {
  RingPosition ring;
  const auto claim = [&](StageContents contents) {
    ptx::mbarrier_wait(ptx::shared_address(shared.empty + ring.stage), ring.parity ^ 1);
    shared.contents[ring.stage] = contents;
    return ptx::shared_address(shared.full + ring.stage);
  };
#pragma unroll 1
  for (unsigned slice = begin; slice < end; ++slice) {
    const TileBox& box = tiles.boxes[slice * ModelSlice::kTiles];
    const int cloud = __ldg(&box.cloud);
    if (slice * ModelSlice::kTiles >= __ldg(&box.end)) continue;
    ptx::bulk_copy(ptx::shared_address(shared.stages + ring.stage), tops.slices + slice,
                   sizeof(ModelSlice), claim({cloud, slice}));
    ring.advance();
  }
  ptx::mbarrier_arrive(claim({-1, 0}));
}

__device__ __forceinline__ void consume(const PooledLayer& layer, const TileTops& tops,
                                        bool stores_norms, Shared& shared) {
  const int place = kBlockChannels * blockIdx.x + threadIdx.x / 4 * 8;
  EightChannels channels(layer, place);
  uint16_t* const first_tops = ptx::materialize(
      tops.tops + place % kTopChannels +
      (int64_t{place / kTopChannels} * tops.capacity + lane_pair()) * kTopChannels);
  const PingPong ping_pong(warpgroup_index());
  RingPosition ring;
  StageContents next;
  const auto await_next = [&] {
    ptx::mbarrier_wait(ptx::shared_address(shared.full + ring.stage), ring.parity);
    next = shared.contents[ring.stage];
    next.cloud = ptx::warp_uniform(next.cloud);
  };
  await_next();
#pragma unroll 1
  while (next.cloud >= 0) {
    const int cloud = next.cloud, stage = ring.stage;
    ring.advance();
    channels.multiply(ping_pong, ptx::shared_address(shared.stages + stage),
                      first_tops + uint64_t{next.slice} * (ModelSlice::kTiles * kTopChannels),
                      await_next);
    ptx::mbarrier_arrive_warp(ptx::shared_address(shared.empty + stage));
    if (next.cloud != cloud) channels.flush(layer, cloud);
  }
  if (stores_norms) channels.store_norms(tops.norms + place);
}
#endif

__global__ void __launch_bounds__(kThreads, 1)
    bound_tiles_wgmma(const PooledLayer layer, const Tiles tiles, const TileTops tops) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_bound_shared[];
  Shared& shared = ptx::at_uniform_address(wgmma_bound_shared);
  if (tiles.state->gave_up != 0) return;
  if (threadIdx.x < kStages) {
    ptx::mbarrier_init(ptx::shared_address(shared.full + threadIdx.x), 1);
    ptx::mbarrier_init(ptx::shared_address(shared.empty + threadIdx.x), kConsumerWarps);
    ptx::fence_proxy_async();
  }
  __syncthreads();
  if (warp_index() >= kConsumerWarps) {
    ptx::shrink_registers_to<24>();
    const unsigned slices = tiles.state->groups * (kGroupTiles / ModelSlice::kTiles);
    if (threadIdx.x == 32 * kConsumerWarps) {
      produce(tiles, tops, slices * blockIdx.z / gridDim.z, slices * (blockIdx.z + 1) / gridDim.z,
              shared);
    }
  } else {
    ptx::grow_registers_to<240>();
    consume(layer, tops, blockIdx.z == 0, shared);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_bound

void bound_tiles_wgmma(const PooledLayer& layer, const Tiles& tiles, const TileTops& tops) {
  using wgmma_bound::Shared;
  const auto kernel = wgmma_bound::bound_tiles_wgmma;
  allow_shared_bytes(kernel, sizeof(Shared));
  const int64_t across = ceil_div(layer.width, wgmma_bound::kBlockChannels);
  const dim3 blocks(across, 1, std::max<int64_t>(gpu_info().multiprocessors / across, 1));
  kernel<<<blocks, wgmma_bound::kThreads, sizeof(Shared), current_stream()>>>(layer, tiles, tops);
  check_launch("bound_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
