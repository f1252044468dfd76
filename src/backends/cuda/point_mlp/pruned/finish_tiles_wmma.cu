// Step 3 of tile_bounds.h with WMMA. A block takes two neighbouring tiles, with a thread for each
// point, and multiplies both by the channels that either leaves open. WMMA can gather weights only
// through shared memory, which costs too much for a single tile. The layers are those of
// wmma_layers.cuh.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/point_mlp/pruned/finish_tiles_wmma.h"
#include "backends/cuda/point_mlp/pruned/tile_limits.cuh"
#include "backends/cuda/point_mlp/wmma_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wmma_finish {

using namespace wmma_layers;

constexpr int kTiles = 2;
constexpr int kThreads = kTiles * kTilePoints;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
constexpr int kWarps = kThreads / 32;
constexpr int kBreakEvenPercent = 70;  // See vote_on_giving_up().
constexpr unsigned kVotingBlocks = 1024;
constexpr int kListChannels = 8 * kThreads;

struct alignas(128) Shared {
  __half rows[kThreads][kTileStride];
  float patches[kWarps][16][kPatchStride];
  uint16_t list[kListChannels];
  unsigned longest[kWarps];
  int open_counts[kWarps];
};
static_assert(2 * sizeof(Shared) <= 96 * 1024, "an SM of a V100 has 96 KB");

struct alignas(16) Piece {
  __half2 pairs[4];
};

// The bits of |r| squared, for r = h - m0 + p1 (-m1) + p2 (-m2) + p3 (-m3).
__device__ __forceinline__ unsigned squared_residual(const __half* h, uint32_t place,
                                                     const TileModel& model) {
  __half2 factors[4] = {__float2half2_rn(-1)};
#pragma unroll
  for (int k = 0; k < 3; ++k)
    factors[k + 1] = __float2half2_rn((place >> 8 * k & 0xff) / 128.0F - 1);
  float total = 0;
#pragma unroll 4
  for (int i = 0; i < kWideWidth / 8; ++i) {
    Piece r = reinterpret_cast<const Piece*>(h)[i];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Piece m = reinterpret_cast<const Piece*>(model.pairs)[k * kWideWidth / 8 + i];
#pragma unroll
      for (int j = 0; j < 4; ++j) r.pairs[j] = __hfma2(factors[k], m.pairs[j], r.pairs[j]);
    }
    __half2 squares = __float2half2_rn(0);
#pragma unroll
    for (const __half2& pair : r.pairs) squares = __hfma2(pair, pair, squares);
    total += __low2float(squares) + __high2float(squares);
  }
  return __float_as_uint(total);
}

// Lists those channels from `first` on whose slack does not exceed the residual in one of `count`
// tiles, and returns how many.
__device__ __forceinline__ int list_channels(Shared& shared, const uint16_t* slacks, int out,
                                             int count, int first) {
  const int own_first = first + 8 * threadIdx.x;
  unsigned open = 0;
  for (int tile = 0; tile < count && own_first < out; ++tile) {
    const uint32_t limit =
        residual_limit(max(shared.longest[2 * tile], shared.longest[2 * tile + 1]));
    const float residual = __half2float(__ushort_as_half(static_cast<uint16_t>(limit)));
    const Piece own = *reinterpret_cast<const Piece*>(slacks + tile * out + own_first);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float2 slack = __half22float2(own.pairs[j]);
      open |= (slack.x > residual ? 0 : 1U << 2 * j) | (slack.y > residual ? 0 : 2U << 2 * j);
    }
  }
  int position = warp_inclusive_sum(__popc(open));
  if (threadIdx.x % 32 == 31) shared.open_counts[threadIdx.x / 32] = position;
  __syncthreads();
  int total = 0;
#pragma unroll
  for (unsigned warp = 0; warp < kWarps; ++warp) {
    if (warp == threadIdx.x / 32) position += total;
    total += shared.open_counts[warp];
  }
  for (; open != 0; open &= open - 1) shared.list[--position] = own_first + __ffs(open) - 1;
  __syncthreads();
  return total;
}

// Gathers the weights of 32 channels, one named by each lane, into fragments. They pass through the
// patch four fragments at a time, with two lanes copying each row.
__device__ __forceinline__ LastWeights gather(const __half* weight, int channel, float* patch) {
  const int lane = threadIdx.x % 32;
  LastWeights weights;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = __shfl_sync(~0U, channel, 16 * half + lane / 2);
    const auto* from =
        reinterpret_cast<const uint4*>(weight + row / 16 * 16 * kWideWidth + row % 16 * 16);
    uint4 pieces[LastWeights::kSteps];
#pragma unroll
    for (int step = 0; step < LastWeights::kSteps; ++step)
      pieces[step] = __ldg(from + 32 * step + lane % 2);
#pragma unroll
    for (int first = 0; first < LastWeights::kSteps; first += 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        reinterpret_cast<uint4*>(patch)[32 * i + lane] = pieces[first + i];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        wmma::load_matrix_sync(weights.fragments[half][first + i],
                               reinterpret_cast<const __half*>(patch) + 256 * i, 16);
      }
      __syncwarp();
    }
  }
  return weights;
}
#endif

__global__ void __launch_bounds__(kThreads)
    finish_tiles_wmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  __shared__ Shared shared;
  const int64_t first_tile = int64_t{kTiles} * blockIdx.x;
  if (first_tile >= tiles.state->groups * kGroupTiles) return;
  const int cloud = tiles.boxes[first_tile].cloud;
  const int count = min(kTiles, tiles.boxes[first_tile].end - static_cast<int>(first_tile));
  if (count <= 0 || __syncthreads_or(__ldcg(&tiles.state->gave_up)) != 0) return;
  const int thread = threadIdx.x, warp_start = thread / 32 * 32;
  float* patch = shared.patches[thread / 32][0];
  if (thread < count * kTilePoints) {
    const float* place = tiles.plane(first_tile + thread / kTilePoints, 0) + thread % kTilePoints;
    if (!run_small_layers(args, cloud, place + kTilePoints, kTilePoints, shared.rows[warp_start],
                          patch)) {
      report_not_finite(args, cloud);
    }
    unsigned longest = squared_residual(shared.rows[thread], __float_as_uint(*place),
                                        bounds.models[first_tile + thread / kTilePoints]);
    for (int other = 1; other < 32; other *= 2) {
      longest = max(longest, __shfl_xor_sync(~0U, longest, other));
    }
    if (thread == warp_start) shared.longest[thread / 32] = longest;
  }
  __syncthreads();

  const PackedLayer& last = args.layers[args.depth - 1];
  for (int first = 0; first < last.out; first += kListChannels) {
    const int listed =
        list_channels(shared, bounds.slacks + first_tile * last.out, last.out, count, first);
    if (thread == 0) count_products(bounds, count, listed);
    if (thread == 0 && first == 0 && blockIdx.x < kVotingBlocks) {
      vote_on_giving_up(tiles, listed, min(last.out, kListChannels), kBreakEvenPercent);
    }
    for (int done = 0; done + warp_start < listed; done += kThreads) {
      const int channel = shared.list[min(done + thread, listed - 1)];
      const LastWeights weights = gather(last.weight_for<__half>(0), channel, patch);
      merge_maximum(args, cloud, channel,
                    weights.max_over(shared.rows[0], count * kTilePoints, patch));
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wmma_finish

void finish_tiles_wmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  const auto blocks = static_cast<unsigned>(tiles.capacity / wmma_finish::kTiles);
  wmma_finish::finish_tiles_wmma<<<blocks, wmma_finish::kThreads, 0, current_stream()>>>(
      args, tiles, bounds);
  check_launch("finish_tiles_wmma");
}

}  // namespace cuda
}  // namespace onecu
