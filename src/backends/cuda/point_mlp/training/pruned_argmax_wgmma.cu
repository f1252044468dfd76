// The three steps of tile_tops.h on stored rows. In the last, h is gathered from global memory. A
// lane whose greatest product reaches its channel's floor then looks for the row, and merges a key.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/wgmma/bound_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/wgmma/pair_finisher.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/fit_stored_rows.h"
#include "backends/cuda/point_mlp/training/pruned_argmax_wgmma.h"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace pruned_argmax {

using namespace tile_pairs;

// Two small jobs share one launch.
struct Prepare {
  PointArgmaxArgs args;
  float* floors;
  uint16_t* weight_in_lanes;

  __host__ __device__ int64_t keys() const { return int64_t{args.segments.count} * args.width; }
  __host__ __device__ int64_t weights() const { return int64_t{args.width} * kWideWidth; }

  __device__ void operator()(int64_t i) const {
    if (i < keys()) {
      // A channel whose products are all NaN keeps this row.
      args.keys[i] = argmax_key(-INFINITY, static_cast<int>(args.segments.begin(i / args.width)));
      floors[i] = -INFINITY;
    }
    if (i >= weights()) return;
    const int row = static_cast<int>(i) / kWideWidth, column = i % kWideWidth;
    weight_in_lanes[PackLayout{PackOrder::kLanes, kWideWidth}.index(row, column)] =
        args.weight[PackLayout{PackOrder::kBlocks16, kWideWidth}.index(row, column)];
  }
};

// The numbers of a step's rows. The planes do not last as long as the step.
using StepRows = int[kStepTiles][kTilePoints];

struct Shared {
  PairShared pairs;
  alignas(16) float floors[kTopChannels];  // Each is the least value that ties with a product.
  alignas(16) StepRows rows[kWarpgroups];
  alignas(16) char planes[kWarpgroups][step_plane_bytes(kMostTileChannels)];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kBreakEvenPercent = 60;  // See vote_on_giving_up().

__device__ __forceinline__ float least_tie_of(float sum) {
  const uint32_t bits = __float_as_uint(sum);
  return __uint_as_float(sum < 0 && sum > -INFINITY ? bits | kLastPlace : bits & ~kLastPlace);
}

// The lane's two channels of a round.
struct RoundWinners {
  const PointArgmaxArgs& args;
  int cloud;
  const float* floors;
  const StepRows& rows;
  unsigned lane;
  uint2 entries;

  __device__ __forceinline__ void take(const float (&products)[32], int slot,
                                       bool /*is_first*/) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned channel = (half == 0 ? entries.x : entries.y) / sizeof(float);
      const float greatest = greatest_in_row(products, half);
      if (!(greatest >= floors[channel])) continue;
      const uint32_t bits = __float_as_uint(greatest);
      const bool wants_last = bits >> 31 != 0;
      int row = wants_last ? 0 : INT_MAX;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int own = rows[slot][i / 2 * 8 + lane % 4 * 2 + i % 2];
        if (((__float_as_uint(products[i / 2 * 4 + 2 * half + i % 2]) ^ bits) & ~kLastPlace) == 0)
          row = wants_last ? max(row, own) : min(row, own);
      }
      merge_argmax(args, cloud, first_block_channel() + channel, argmax_key(greatest, row));
      ptx::atomic_max_in_shared(ptx::shared_address(floors + channel), least_tie_of(greatest));
    }
  }

  __device__ void finish() const {}
};

// Copies the warp's rows into its tile, and waits for them. A lane has the number of one.
__device__ __forceinline__ void gather_rows(const PairFinisher& pairs, const uint4* h,
                                            int own_row) {
  // Eight lanes fill 128 bytes of the tile, and four share 64 bytes of a row.
  const unsigned lane = pairs.lane();
  const uint32_t first =
      ptx::shared_address(pairs.own_tile().values[lane / 8][pairs.first_point() + lane % 8]);
#pragma unroll
  for (int row = 0; row < kWarpRows; row += 8) {
    const unsigned number = __shfl_sync(~0U, own_row, row + lane % 8);
    const uint4* from = h + uint64_t{number} * (kWideWidth / 8) + lane / 8;
#pragma unroll
    for (int column = 0; column < kWideWidth; column += 32)
      ptx::cp_async(first + PairFinisher::fragment_offset(row, column), from + column / 8);
  }
  ptx::cp_async_wait_all();
  __syncwarp();
}

// `places` are those of the warp's points.
__device__ __forceinline__ void measure_residuals(const PairFinisher& pairs, int step,
                                                  const float* places,
                                                  uint32_t (&squares)[kLaneRows]) {
  const uint32_t fragments = pairs.first_fragment();
#pragma unroll
  for (int row = 0; row < kWarpRows; row += 16) {
    uint32_t factors[4], halves[2][16];
    const float* own = places + row + pairs.lane() / 4;
    pairs.set_factors(factors, step, own[0], own[8]);
#pragma unroll
    for (int i = 0; i < kWideWidth / 16; ++i)
      ptx::ldmatrix(halves[i / 4] + i % 4 * 4,
                    fragments + PairFinisher::fragment_offset(row, 16 * i));
    for (auto& half : halves) ptx::pin_registers(half);
    ptx::wgmma_fence();
    pairs.start_residuals(halves[0], factors, 0);
    pairs.start_residuals(halves[1], factors, 1);
    ptx::wgmma_commit();
    ptx::wgmma_wait();
    for (auto& half : halves) add_squares(half, squares + row / 8);
  }
}
#endif

__global__ void __launch_bounds__(kThreads, 1)
    finish_argmax(const PointArgmaxArgs args, const PooledLayer layer, const Tiles tiles,
                  const TileTops tops) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared pruned_argmax_shared[];
  Shared& shared = ptx::at_uniform_address(pruned_argmax_shared);
  const int index = warpgroup_index(), groups = __ldg(&tiles.state->groups);
  PairFinisher pairs(layer, tiles, tops, shared.pairs, index,
                     reinterpret_cast<float*>(shared.planes[index]));
  const auto* const h = reinterpret_cast<const uint4*>(args.x.data);
  for_each_run(tiles, groups, [&](int cloud, int begin, int end, bool is_first) {
    if (__syncthreads_or(__ldcg(&tiles.state->gave_up)) != 0) return false;
    pairs.start_run(begin, end);
    for (int i = threadIdx.x; i < kTopChannels; i += kThreads) {
      const int channel = min(first_block_channel() + i, layer.width - 1);
      shared.floors[i] = least_tie_of(__ldg(layer.floors + int64_t{cloud} * layer.width + channel));
    }
    __syncthreads();
#pragma unroll 1
    for (int step = pairs.first_step(begin); step < end;) {
      const bool is_single = step + 1 == end;
      const float* const planes =
          pairs.await_planes(is_single, tiles.channels) + pairs.first_point();
      const int own_row = __float_as_int(planes[kTilePoints + pairs.lane()]);
      const int gave_up = __ldcg(&tiles.state->gave_up);
      OwnTops own_tops = pairs.start_loading_tops(step);
      pairs.sync();  // After this, no warp still reads the earlier tiles.
      shared.rows[index][pairs.slot()][pairs.first_point() + pairs.lane()] = own_row;
      pairs.claim_next_step(end, gave_up != 0);
      gather_rows(pairs, h, own_row);
      uint32_t squares[kLaneRows] = {};
      measure_residuals(pairs, step, planes, squares);
      pairs.share_residuals(squares, step);
      const int next_step = pairs.next_step();
      const float* next_rows = tiles.plane(min(next_step + pairs.slot(), end - 1), 1);
      const int next_row = __float_as_int(__ldg(next_rows + pairs.first_point() + pairs.lane()));
      const int smoother = pairs.list_channels(own_tops, shared.floors, is_single);
      if (next_step < end) {
        ptx::prefetch_to_l2(h + int64_t{next_row} * (kWideWidth / 8));
        ptx::prefetch_to_l2(h + int64_t{next_row} * (kWideWidth / 8) + 8);
      }
      const auto round_of = [&](uint2 entries) {
        return RoundWinners{args, cloud, shared.floors, shared.rows[index], pairs.lane(), entries};
      };
      pairs.multiply_listed(smoother, next_step, end, round_of, [&](int products) {
        const int channels = min(layer.width - first_block_channel(), kTopChannels);
        pairs.count_products(products, channels);
        if (is_first && step == pairs.first_step(begin))
          vote_on_giving_up(tiles, products, kStepTiles * channels, kBreakEvenPercent);
      });
      step = next_step;
    }
    return true;
  });
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace pruned_argmax

void pruned_argmax_wgmma(const PointArgmaxArgs& args, const Tiles& tiles,
                         unsigned long long* products_made) {
  namespace own = pruned_argmax;
  TileTops tops{};
  const Buffer memory = tops.allocate(tiles, args.width);
  tops.products_made = products_made;
  const Buffer floors(sizeof(float) * args.segments.count * args.width, Memory::kCuda);
  const Buffer weight(sizeof(uint16_t) * kWideWidth * args.width, Memory::kCuda);
  const PooledLayer layer{weight.data(), args.width, static_cast<float*>(floors.data())};
  const own::Prepare prepare{args, layer.floors, static_cast<uint16_t*>(weight.data())};
  for_each(std::max(prepare.keys(), prepare.weights()), prepare);
  fit_stored_rows(args.x.data, tiles, tops);
  bound_tiles_wgmma(layer, tiles, tops);
  allow_shared_bytes(own::finish_argmax, sizeof(own::Shared));
  const dim3 blocks(gpu_info().multiprocessors, 1, ceil_div(args.width, kTopChannels));
  own::finish_argmax<<<blocks, own::kThreads, sizeof(own::Shared), current_stream()>>>(args, layer,
                                                                                       tiles, tops);
  check_launch("finish_argmax");
}

}  // namespace cuda
}  // namespace onecu
