// Step 1 of tile_bounds.h with wgmma. A block takes one batch of samples. Each of its warpgroups
// runs the small layers on half of them, and then multiplies them all by half of the channels.
//
// The dense kernel would spend most of so short a launch on loading its weights. Here they go from
// L2 straight to registers, while the products run.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/find_floors_wgmma.h"
#include "backends/cuda/point_mlp/pruned/open_channels.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_floors {

using namespace warpgroup_layers;

constexpr int kWarpgroups = kSampleBatch / 64;
constexpr int kThreads = 128 * kWarpgroups;

struct Shared {
  char tiles[kWarpgroups][2 * kSlabBytes];
  SmallWeights small;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;
using namespace wgmma_finish;

// The cloud of sample `row`, for a whole warp, which tries 32 clouds at a time.
__device__ __forceinline__ int cloud_of_sample(const Tiles& tiles, int clouds, int64_t row) {
  int first = 0;
  for (int stride = 1 << (31 - __clz(clouds)) / 5 * 5; stride > 0; stride /= 32) {
    const int cloud = first + stride * static_cast<int>(threadIdx.x % 32);
    const bool is_reached = cloud < clouds && __ldg(tiles.sample_offsets + cloud) <= row;
    first += stride * (__popc(__ballot_sync(~0U, is_reached)) - 1);
  }
  return first;
}

// Leaves h of the warpgroup's samples in its tile. Returns whether their coordinates are finite,
// which those of an empty cloud are not. finish_tiles tests the activations of all real points.
__device__ __forceinline__ bool run_small_layers(const PointMlpArgs& args, const float* samples,
                                                 Shared& shared) {
  bool finite = true;
  auto narrow = shared.small.run_first_layer<16>(args.channels, [&](int channel, float(&x)[2]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      x[i] = __ldg(samples + 8 * i * args.channels + channel);
      finite &= is_finite(x[i]);
    }
  });
#pragma unroll 1
  for (int slab = 0; slab < args.depth - 1; ++slab) {
    Activations<16, kNarrowWidth> output;
    run_slab(shared.small.slab_address(slab), narrow.pairs[0], output.pairs[0]);
    const int wide_slab = slab - (args.depth - 3);
    if (wide_slab < 0) narrow = output;
#pragma unroll
    for (int step = 0; step < 4 && wide_slab >= 0; ++step) {
      ptx::stmatrix(
          fragment_in_slab(shared.tiles[threadIdx.x / 128] + wide_slab * kSlabBytes, step),
          output.pairs[0] + 4 * step);
    }
  }
  ptx::fence_proxy_async();
  return finite;
}
#endif

__global__ void __launch_bounds__(kThreads, 2)
    find_floors_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_floors_shared[];
  Shared& shared = wgmma_floors_shared[0];
  const int first_row = threadIdx.x / 32 * 16 + lane_row();  // Of the samples, and of the channels.
  const int64_t first_sample = int64_t{kSampleBatch} * blockIdx.x;
  const float* samples = tiles.samples + (first_sample + first_row) * args.channels;
  ptx::prefetch_to_l1(samples + lane_pair() % 2 * 8 * args.channels);
  const int gave_up = __ldg(&tiles.state->gave_up);
  const int cloud = cloud_of_sample(tiles, args.segments.count, first_sample);
  if (gave_up != 0) return;
  shared.small.load(args, cloud, kThreads, true);
  __syncthreads();
  if (!run_small_layers(args, samples, shared)) report_not_finite(args, cloud);

  const int first_channel = kBlockChannels * blockIdx.z;
  const unsigned channels = min(args.width - first_channel, kBlockChannels);
  const auto channels_at = [&](unsigned first) {
    const unsigned own = first + first_row;
    return uint2{own < channels ? own : kNoChannel, own + 8 < channels ? own + 8 : kNoChannel};
  };
  GatheredRows rows(bounds.last_in_lanes, threadIdx.x % 32);
  rows.start_loading(channels_at(0), true);
  __syncthreads();
#pragma unroll 1
  for (unsigned first = 0; first < channels; first += kWarpgroups * kRoundChannels) {
    uint32_t operand[kWideWidth / 4];
    RowMaxima maxima(rows.arrange(operand), threadIdx.x % 32);
    float products[32] = {};
    ptx::pin_registers(operand);
#pragma unroll
    for (int tile = 0; tile < kWarpgroups; ++tile) {
      start_tile_product(products, operand, shared.tiles[tile]);
      if (tile == 0) rows.start_loading(channels_at(first + kWarpgroups * kRoundChannels), false);
      ptx::wgmma_wait(products);
      maxima.take(products);
    }
    maxima.finish([&](int channel, float maximum, bool wanted) {
      if (wanted) merge_maximum(args, cloud, first_channel + channel, maximum);
    });
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_floors

void find_floors_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  const auto kernel = wgmma_floors::find_floors_wgmma;
  const size_t bytes =
      sizeof(wgmma_floors::Shared) - warpgroup_layers::SmallWeights::unused_bytes(args);
  allow_shared_bytes(kernel, bytes);
  const dim3 blocks(Tiles::sample_rows(args.segments) / kSampleBatch, 1,
                    ceil_div(args.width, wgmma_finish::kBlockChannels));
  kernel<<<blocks, wgmma_floors::kThreads, bytes, current_stream()>>>(args, tiles, bounds);
  check_launch("find_floors_wgmma");
}

}  // namespace cuda
}  // namespace onecu
