// Step 3 of tile_tops.h for a point MLP. h comes from the small layers, and the products raise the
// maxima of the block's cloud in shared memory. pair_finisher.cuh has the rest.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/wgmma/bound_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/wgmma/finish_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/wgmma/fit_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/wgmma/pair_finisher.cuh"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

using namespace tile_pairs;
using namespace warpgroup_layers;

// After the slabs that the model uses come each warpgroup's planes.
struct Shared {
  PairShared pairs;
  alignas(16) float maxima[kTopChannels];
  SmallWeights small;

  ONECU_HOST_DEVICE static int bytes_before_planes(const PointMlpArgs& args, int warpgroup) {
    return static_cast<int>(sizeof(Shared) - SmallWeights::unused_bytes(args)) +
           warpgroup * step_plane_bytes(args.channels);
  }
};
static_assert(sizeof(Shared) + kWarpgroups * step_plane_bytes(kMostTileChannels) <= 227 * 1024,
              "a block has 227 KB of shared memory");

struct FinishArgs {
  PooledLayer layer;
  const float* relu_bias;  // The last layer's, if a ReLU follows it.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

// A maximum of at most this cannot show in the result. A channel whose weights are all zero has the
// same value at every point, and its samples have found that.
__device__ __forceinline__ float useless_up_to(const FinishArgs& args, const TileTops& tops,
                                               int place) {
  const int channel = TileTops::channel_at(place);
  if (channel >= args.layer.width || __ldg(tops.norms + place) == 0) return INFINITY;
  return args.relu_bias != nullptr ? -__ldg(args.relu_bias + channel) : -INFINITY;
}

// The greatest products of the lane's two channels of a round.
struct RoundMaxima {
  uint32_t maxima;  // The block's, as a shared_address().
  unsigned lane;
  uint2 entries;
  float upper, lower;

  __device__ __forceinline__ void take(const float (&products)[32], int /*slot*/, bool is_first) {
    const float own[] = {greatest_in_row(products, 0), greatest_in_row(products, 1)};
    upper = is_first ? own[0] : fmaxf(upper, own[0]);
    lower = is_first ? own[1] : fmaxf(lower, own[1]);
  }

  // Even lanes finish the first channel, and odd lanes the second.
  __device__ __forceinline__ void finish() const {
    const bool is_odd = lane % 2 == 1;
    ptx::atomic_max_in_shared(
        maxima + (is_odd ? entries.y : entries.x),
        fmaxf(is_odd ? lower : upper, __shfl_xor_sync(~0U, is_odd ? upper : lower, 1)));
  }
};

// kChannels is that of the points, or 0 if it is not known in advance.
template <int kChannels>
class Warpgroup {
 public:
  __device__ __forceinline__ Warpgroup(const PointMlpArgs& args, const Tiles& tiles,
                                       PairFinisher& pairs, Shared& shared)
      : args_(args), tiles_(tiles), pairs_(pairs), shared_(shared) {}

  // Works through the tiles from `begin` up to `end`, together with the other warpgroups. Returns
  // whether it saw that the launch has given up.
  __device__ __forceinline__ bool finish_run(int cloud, int begin, int end, bool votes) {
    uint32_t largest = 0;  // The greatest bits of the activations, as a pair of halves.
    int gave_up = 0;
#pragma unroll 1
    for (int step = pairs_.first_step(begin); step < end;) {
      const bool is_single = step + 1 == end;
      gave_up = __ldcg(&tiles_.state->gave_up);
      const float* const points = pairs_.await_planes(is_single, point_channels()) +
                                  pairs_.first_point() + pairs_.lane() / 4 * kLaneRows;
      auto narrow = run_narrow_layers(points, largest);
      const uint32_t slab = shared_.small.slab_address(args_.depth - 3);
      pairs_.sync();  // After this, no warp still reads the earlier tiles.
      uint32_t squares[kLaneRows] = {};
      OwnTops tops;
      run_wide_layer(step, points, narrow, slab, squares, tops,
                     [&] { pairs_.claim_next_step(end, gave_up != 0); });
      if (!pairs_.share_residuals(squares, step)) take_stored_tile(largest);
      const int next_step = ptx::warp_uniform(pairs_.next_step());
      const int smoother = pairs_.list_channels(tops, shared_.maxima, is_single);
      const auto round_of = [&](uint2 entries) {
        return RoundMaxima{ptx::shared_address(shared_.maxima), pairs_.lane(), entries};
      };
      pairs_.multiply_listed(smoother, next_step, end, round_of, [&](int products) {
        const int channels = min(args_.width - first_block_channel(), kTopChannels);
        pairs_.count_products(products, channels);
        if (!votes || step != pairs_.first_step(begin)) return;
        // The small layers weigh more beside a narrow last layer.
        vote_on_giving_up(tiles_, products, kStepTiles * channels,
                          channels > kTopChannels / 2 ? 75 : 45);
      });
      step = next_step;
    }
    if (!half_pair::both_are_finite(largest)) report_not_finite(args_, cloud);
    return gave_up != 0;
  }

 private:
  __device__ int point_channels() const { return kChannels > 0 ? kChannels : args_.channels; }

  // The lane's rows are neighbours in a plane.
  __device__ __forceinline__ static void read_plane(const float* points, int plane,
                                                    float (&values)[kLaneRows]) {
    const float4 rows = *reinterpret_cast<const float4*>(points + plane * kTilePoints);
    static_assert(sizeof rows == sizeof values, "");
    memcpy(values, &rows, sizeof values);
  }

  __device__ __forceinline__ Activations<kWarpRows, kNarrowWidth> run_narrow_layers(
      const float* points, uint32_t& largest) const {
    auto narrow = shared_.small.template run_first_layer<kWarpRows>(
        point_channels(), [&](int k, float(&x)[kLaneRows]) { read_plane(points, 1 + k, x); });
    // The coordinates need no test of their own, since the planes have NaNs for infinities.
    const auto take_narrow = [&] {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        largest = ptx::max_relu_halves(largest, narrow.pairs[0][i], narrow.pairs[1][i]);
      }
    };
    take_narrow();
#pragma unroll 1
    for (int slab = 0; slab < args_.depth - 3; ++slab) {
      const uint32_t address = shared_.small.slab_address(slab);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        run_slab(address, narrow.pairs[i], narrow.pairs[i]);
        if (i == 0) ptx::end_basic_block(10);
      }
      take_narrow();
    }
    return narrow;
  }

  // Leaves the warp's rows of h in shared memory, 16 points and 64 channels at a time. Along with
  // each such piece, the tensor cores turn the one before into its residual. The tops are loaded
  // near the end, when registers have come free. It calls meanwhile() during a product.
  template <class Work>
  __device__ __forceinline__ void run_wide_layer(int step, const float* points,
                                                 Activations<kWarpRows, kNarrowWidth>& narrow,
                                                 uint32_t slab, uint32_t (&squares)[kLaneRows],
                                                 OwnTops& tops, const Work& meanwhile) const {
    constexpr int kPieces = kWarpRows / 16 * 2;
    float places[kLaneRows];
    read_plane(points, 0, places);
    const uint32_t fragments = pairs_.first_fragment();
    const BiasOperand ones;
    uint32_t pairs[16], factors[4];
#pragma unroll
    for (int piece = 0; piece <= kPieces; ++piece) {
      const int last = piece - 1;
      float accumulators[32];
      if (last >= 0 && last % 2 == 0)
        pairs_.set_factors(factors, step, places[last], places[last + 1]);
      if (piece < kPieces) ptx::pin_registers(narrow.pairs[piece / 2]);
      ptx::wgmma_fence();
      if (last >= 0) pairs_.start_residuals(pairs, factors, last % 2);
      if (piece < kPieces) {
        start_product(accumulators, narrow.pairs[piece / 2], slab + piece % 2 * sizeof(Slab), ones);
      }
      ptx::wgmma_commit();
      if (piece == 0) meanwhile();
      if (piece + 1 == kPieces) tops = pairs_.start_loading_tops(step);
      ptx::wgmma_wait();
      if (last >= 0) {
        add_squares(pairs, squares + last / 2 * 2);
        ptx::pin_registers(squares);
      }
      if (piece == kPieces) break;
      ptx::pin_registers(accumulators);
      round_after_relu(accumulators, pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        ptx::stmatrix(fragments + PairFinisher::fragment_offset(piece / 2 * 16,
                                                                piece % 2 * kNarrowWidth + 16 * i),
                      pairs + 4 * i);
      }
      ptx::end_basic_block(piece);
    }
  }

  __device__ __forceinline__ void take_stored_tile(uint32_t& largest) const {
#pragma unroll 1
    for (int i = pairs_.lane(); i < sizeof(TileRows) / sizeof(uint2); i += 32) {
      const uint2 four = reinterpret_cast<const uint2*>(&pairs_.own_tile())[i];
      largest = ptx::max_relu_halves(largest, four.x, four.y);
    }
  }

  const PointMlpArgs& args_;
  const Tiles& tiles_;
  PairFinisher& pairs_;
  Shared& shared_;
};
#endif

template <int kChannels>
__global__ void __launch_bounds__(kThreads, 1)
    finish_tiles_wgmma(const PointMlpArgs args, const FinishArgs last, const Tiles tiles,
                       const TileTops tops) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_finish_shared[];
  Shared& shared = ptx::at_uniform_address(wgmma_finish_shared);
  const int groups = __ldg(&tiles.state->groups), gave_up = __ldcg(&tiles.state->gave_up);
  const int index = warpgroup_index();
  char* const planes = reinterpret_cast<char*>(&shared) + Shared::bytes_before_planes(args, index);
  PairFinisher pairs(last.layer, tiles, tops, shared.pairs, index,
                     reinterpret_cast<float*>(planes));
  Warpgroup<kChannels> warpgroup(args, tiles, pairs, shared);
  if (__syncthreads_or(gave_up) != 0) return;
  for_each_run(tiles, groups, [&](int cloud, int begin, int end, bool is_first) {
    pairs.start_run(begin, end);
    float floors[kTopChannels / kThreads];
#pragma unroll
    for (int i = 0; i < kTopChannels / kThreads; ++i) {
      const int place = first_block_channel() + i * kThreads + threadIdx.x;
      const int channel = TileTops::channel_at(place);
      floors[i] =
          fmaxf(__ldcg(args.maxima + int64_t{cloud} * args.width + min(channel, args.width - 1)),
                useless_up_to(last, tops, place));
    }
    shared.small.load(args, cloud, kThreads, is_first);
#pragma unroll
    for (int i = 0; i < kTopChannels / kThreads; ++i)
      shared.maxima[TileTops::channel_at(i * kThreads + threadIdx.x)] = floors[i];
    __syncthreads();
    if (__syncthreads_or(warpgroup.finish_run(cloud, begin, end, is_first)) != 0) return false;
#pragma unroll
    for (int i = 0; i < kTopChannels; i += kThreads) {
      const int place = first_block_channel() + i + threadIdx.x;
      const float maximum = shared.maxima[TileTops::channel_at(i + threadIdx.x)];
      if (maximum > useless_up_to(last, tops, place))
        merge_maximum(args, cloud, TileTops::channel_at(place), maximum);
    }
    return true;
  });
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

void launch(const PointMlpArgs& args, const FinishArgs& last, const Tiles& tiles,
            const TileTops& tops) {
  const auto kernel = args.channels == 3 ? finish_tiles_wgmma<3> : finish_tiles_wgmma<0>;
  const size_t bytes = Shared::bytes_before_planes(args, kWarpgroups);
  allow_shared_bytes(kernel, bytes);
  const dim3 blocks(gpu_info().multiprocessors, 1, ceil_div(args.width, kTopChannels));
  kernel<<<blocks, kThreads, bytes, current_stream()>>>(args, last, tiles, tops);
  check_launch("finish_tiles_wgmma");
}

}  // namespace wgmma_finish

void prune_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  TileTops tops{};
  const Buffer memory = tops.allocate(tiles, args.width);
  tops.products_made = bounds.products_made;
  const PooledLayer layer{bounds.last_in_lanes, args.width, args.maxima};
  fit_tiles_wgmma(args, tiles, tops);
  bound_tiles_wgmma(layer, tiles, tops);
  const float* relu_bias = bounds.ends_in_relu ? args.layers[args.depth - 1].bias : nullptr;
  wgmma_finish::launch(args, {layer, relu_bias}, tiles, tops);
}

}  // namespace cuda
}  // namespace onecu
