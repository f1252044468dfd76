// The fused point kernel that leaves out what cannot change a maximum. docs/skipping.md has the
// proof, and the reasons for the margins.
//
// Over a small tile, the last layer's input h is nearly linear in a point's place p in [-1, 1]^3:
// h = m0 + p1 m1 + p2 m2 + p3 m3 + r, with a short r. So for a channel with weights w,
//
//   w.h <= w.m0 + |w.m1| + |w.m2| + |w.m3| + |w| |r|
//
//   1. The dense kernel runs on the samples. That gives every maximum a floor.
//   2. bound_tiles makes each tile's model m, and finds each channel's slack: how long r would have
//      to be for the channel to pass its floor.
//   3. finish_tiles computes h, measures the tile's longest r, and multiplies only the channels
//      whose slack is no more than that.
#include <cuda_fp16.h>

#include "backends/cuda/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp_max_skipping.h"
#include "backends/cuda/warp_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace skipping {

constexpr int kBoundWarps = 4;
constexpr int kWarps = 8;

struct TileModel {
  uint4 column_pairs[kWideWidth / 2];  // Halves: m0, -m1, -m2 and -m3 of each column.
};
struct Bounds {
  const float* inverse_norms;
  TileModel* models;
  uint4* slacks;  // Halves: [tiles, padded channels].
};

__global__ void invert_row_norms(const __half* weight, float* inverse_norms) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int i = 0; i < kWideWidth; ++i) {
    const float w = __half2float(weight[row * kWideWidth + i]);
    sum += w * w;
  }
  inverse_norms[row] = 1 / sqrtf(sum);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;

constexpr int kListChannels = 1024;

constexpr float kModelMargin = 1.0F / 256;  // Of |m0| + |m1| + |m2| + |m3|.
constexpr float kLengthMargin = 1.02F;
constexpr float kUnderflowMargin = 1.0F / 131072;  // Added to |r| squared.

constexpr uint32_t both_halves(uint32_t bits) { return bits * 0x10001; }
constexpr uint32_t kHalf = both_halves(0x3800);
constexpr uint32_t kMinusHalf = both_halves(0xb800);
constexpr uint32_t kSixth = both_halves(0x3155);
constexpr uint32_t kEight = both_halves(0x4800);
constexpr uint32_t kMinusNine = both_halves(0xc880);

__device__ __forceinline__ uint32_t& word(uint4& four, int i) {
  return i == 0 ? four.x : (i == 1 ? four.y : (i == 2 ? four.z : four.w));
}

// Row 16k + t is m_k of a group's tile t, negated unless k is 0.
using GroupModels = Activations<4 * kGroupTiles, kWideWidth>;

// From the activations at the centres of each box's faces: m0 is the mean of the six, and the
// others are central differences. Any model would be right; this one is tight.
__device__ __forceinline__ GroupModels make_models(const PointMlpArgs& args, int cloud,
                                                   const TileBox* boxes) {
  GroupModels models{};
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    FirstLayer<2 * kGroupTiles> first(args.layers[0], cloud);
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      float x[4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const TileBox& box = boxes[lane_row() + 8 * i];
        const float reach = k == axis ? __ldg(box.reach + k) : 0;
        x[i] = __ldg(box.centre + k) + reach;
        x[i + 2] = __ldg(box.centre + k) - reach;
      }
      first.add_channel(x);
    }
    bool ignored = true;  // These are no points of the cloud.
    const auto faces = run_hidden_layers(args, cloud, first, ignored);
#pragma unroll
    for (int j = 0; j < kWideWidth / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t high = faces.at(i, j), low = faces.at(i + 2, j);
        uint32_t& mean = models.at(i, j);
        mean = ptx::fma_halves(high, kSixth, ptx::fma_halves(low, kSixth, mean));
        models.at(2 * axis + 2 + i, j) =
            ptx::fma_halves(low, kHalf, ptx::fma_halves(high, kMinusHalf, 0));
      }
    }
  }
  return models;
}

__device__ __forceinline__ float sum_over_pairs(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

// For the lane's tile `i` of two. Returns the tile's margin.
__device__ __forceinline__ float store_model(const GroupModels& models, int i, TileModel& to) {
  float squares[4] = {};
#pragma unroll
  for (int j = 0; j < kWideWidth / 8; ++j) {
    uint32_t m[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      m[k] = models.at(2 * k + i, j);
      const float2 pair = ptx::from_halves(m[k]);
      squares[k] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares[k]));
    }
    __stcg(&to.column_pairs[4 * j + lane_pair()],
           uint4{__byte_perm(m[0], m[1], 0x5410), __byte_perm(m[2], m[3], 0x5410),
                 __byte_perm(m[0], m[1], 0x7632), __byte_perm(m[2], m[3], 0x7632)});
  }
  float lengths = 0;
#pragma unroll
  for (const float sum : squares) lengths += ptx::rough_sqrt(sum_over_pairs(sum));
  return kModelMargin * lengths;
}

// The greatest |r| squared of the lane's rows, as bits: they order as the values do, with NaN on
// top. r = h + (-1, p1, p2, p3) times the stored model. One B operand holds the model of 16
// columns, so each eight have an A operand with zeros for the other eight.
template <int kRows>
__device__ __forceinline__ unsigned longest_residual(const Activations<kRows, kWideWidth>& wide,
                                                     const TilePoint* points,
                                                     const TileModel& model) {
  constexpr int kOwnRows = kRows / 8;
  uint32_t places[2][kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    // The half 0x3c00 + b is 1 + b / 1024. Byte 3 of a place is 0, and so gives the -1.
    const uint32_t bytes = __byte_perm(__ldg(&points[lane_row() + 8 * i].place), 0x3c,
                                       lane_pair() % 2 == 0 ? 0x4043 : 0x4241);
    const uint32_t pair = ptx::fma_halves(bytes, kEight, kMinusNine);
    places[0][i] = lane_pair() < 2 ? pair : 0;
    places[1][i] = lane_pair() < 2 ? 0 : pair;
  }
  const uint32_t* words =
      &model.column_pairs[0].x + lane_pair() / 2 * 16 + lane_row() * 2 + lane_pair() % 2;
  uint32_t squares[kOwnRows] = {};
#pragma unroll
  for (int j = 0; j < kWideWidth / 8; ++j) {
    const uint32_t columns = __ldg(words + j / 2 * 32);
#pragma unroll
    for (int i = 0; i < kOwnRows; i += 2) {
      const uint2 r = ptx::mma_halves({places[j % 2][i], places[j % 2][i + 1]}, columns,
                                      {wide.at(i, j), wide.at(i + 1, j)});
      squares[i] = ptx::fma_halves(r.x, r.x, squares[i]);
      squares[i + 1] = ptx::fma_halves(r.y, r.y, squares[i + 1]);
    }
  }
  unsigned longest = 0;
#pragma unroll
  for (const uint32_t pair : squares) {
    const float2 sums = ptx::from_halves(pair);
    longest = max(longest, __float_as_uint(sum_over_pairs(sums.x + sums.y)));
  }
  return longest;
}

// An upper bound on |r| over the warp, as a pair of halves. It is not finite if any h is not.
__device__ __forceinline__ uint32_t residual_limit(unsigned longest) {
  const float squared = __uint_as_float(__reduce_max_sync(~0U, longest));
  return 0x10001U * __half_as_ushort(__float2half_ru(kLengthMargin *
                                                     ptx::rough_sqrt(squared + kUnderflowMargin)));
}

// Lists those of the first `channels` whose slack does not exceed `residual`, and returns how many.
// Even and odd channels alternate for as long as both last, since they lie in different banks.
__device__ __forceinline__ int list_channels(const uint4* slacks, int channels, uint32_t residual,
                                             uint16_t* list) {
  const int lane = threadIdx.x % 32;
  const bool inside = 32 * lane < channels;
  uint32_t open = 0;  // Of the lane's 32 channels; even ones in the low half.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint4 four = __ldg(slacks + (inside ? 4 * lane : 0) + i);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      open |= ~ptx::greater_halves(word(four, j), residual) & 0x10001U << (4 * i + j);
    }
  }
  uint32_t left[2] = {inside ? open & 0xffff : 0, inside ? open >> 16 : 0};
  const int own = __popc(left[0]) | __popc(left[1]) << 16;
  const int totals = __reduce_add_sync(~0U, own);
  const int before = sum_through_lane(own) - own;
  const int paired = min(totals & 0xffff, totals >> 16);
  const int count = (totals & 0xffff) + (totals >> 16);
  __syncwarp();
  int ranks[2] = {before & 0xffff, before >> 16};
  while ((left[0] | left[1]) != 0) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int channel = 32 * lane + 62 + odd - 2 * __clz(left[odd] & -left[odd]);
      if (left[odd] != 0) list[ranks[odd] + min(ranks[odd] + odd, paired)] = channel;
      left[odd] &= left[odd] - 1;
      ++ranks[odd];
    }
  }
  for (int i = lane; i < kChannelsAhead; i += 32) list[count + i] = 0;
  __syncwarp();
  return count;
}
#endif

// A warp takes a group of tiles. The weights pass through shared memory, for all of a block's
// warps.
__global__ void __launch_bounds__(32 * kBoundWarps, 2)
    bound_tiles(const PointMlpArgs args, const Tiles tiles, const Bounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kStagePieces = 32 * kWideWidth / 8;  // The weights of 32 channels.
  __shared__ uint4 stages[2][kStagePieces];
  const int groups = *tiles.group_count;
  if (static_cast<int>(blockIdx.x) * kBoundWarps >= groups) return;
  // A warp too many repeats the last group, and writes the same values.
  const int group = min(static_cast<int>(blockIdx.x * kBoundWarps + threadIdx.x / 32), groups - 1);
  const PackedLayer& last = args.layers[args.depth - 1];
  const auto start_loading = [&](int first) {
#pragma unroll
    for (int i = 0; i < kStagePieces; i += 32 * kBoundWarps) {
      ptx::copy_async(ptx::shared_address(&stages[first / 32 % 2][i + threadIdx.x]),
                      last.weight_for<uint4>(0) + first / 32 * kStagePieces + i + threadIdx.x);
    }
  };
  start_loading(0);

  const int64_t first_tile = int64_t{kGroupTiles} * group;
  const int cloud = tiles.boxes[first_tile].cloud;
  const GroupModels models = make_models(args, cloud, tiles.boxes + first_tile);
  const int64_t own_tile = first_tile + lane_row();
  const float margins[2] = {store_model(models, 0, bounds.models[own_tile]),
                            store_model(models, 1, bounds.models[own_tile + 8])};

  // The floor and the inverse norm of one channel for each lane.
  const auto limits_from = [&](int first) {
    const int channel = first + threadIdx.x % 32;
    return float2{__ldg(args.maxima + static_cast<int64_t>(cloud) * args.width +
                        min(channel, args.width - 1)),
                  __ldg(bounds.inverse_norms + min(channel, last.out - 1))};
  };
  float2 next_limits = limits_from(0);
#pragma unroll 1
  for (int first = 0; first < last.out; first += 32) {
    ptx::wait_for_copies();
    __syncthreads();
    if (first + 32 < last.out) start_loading(first + 32);
    // A row of zeros, as all padding is, gives the same at every point: no tile passes its floor.
    const float2 limits{next_limits.y == INFINITY ? INFINITY : next_limits.x, next_limits.y};
    next_limits = limits_from(first + 32);
    uint4 slacks[2];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      // Product j takes channels 2j and 2j + 1 of every eight, so that a lane gets eight in a row.
      const uint4* row =
          stages[first / 32 % 2] + (lane_row() / 2 * 8 + 2 * j + lane_row() % 2) * (kWideWidth / 8);
      WeightRows<kWideWidth> weights;
#pragma unroll
      for (int i = 0; i < kWideWidth / 32; ++i)
        weights.pieces[i] = row[(i ^ lane_row() % 2) * 4 + lane_pair()];
      float sums[4][4];
      weights.multiply(models, sums);
      float slack[4];
#pragma unroll
      for (int column = 0; column < 2; ++column) {
        const int owner = 8 * lane_pair() + 2 * j + column;
        const float floor = __shfl_sync(~0U, limits.x, owner);
        const float inverse_norm = __shfl_sync(~0U, limits.y, owner);
#pragma unroll
        for (int e = column; e < 4; e += 2) {
          const float top = sums[0][e] + fabsf(sums[1][e]) + fabsf(sums[2][e]) + fabsf(sums[3][e]);
          slack[e] = (floor - top) * inverse_norm - margins[e / 2];
        }
      }
      word(slacks[0], j) = ptx::to_halves_toward_zero(slack[0], slack[1]);
      word(slacks[1], j) = ptx::to_halves_toward_zero(slack[2], slack[3]);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      __stcg(bounds.slacks + (own_tile + 8 * i) * (last.out / 8) + first / 8 + lane_pair(),
             slacks[i]);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// The blocks take groups in turn. A block's warps draw its tiles one at a time, since tiles differ
// in their work; neighbours need much the same channels, which so stay in L1.
__global__ void __launch_bounds__(32 * kWarps, 1)
    finish_tiles(const PointMlpArgs args, const Tiles tiles, const Bounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ uint16_t lists[kWarps][kListChannels + kChannelsAhead];
  __shared__ Outbox outboxes[kWarps];
  __shared__ int drawn;
  if (threadIdx.x == 0) drawn = 0;
  __syncthreads();
  const int lane = threadIdx.x % 32;
  const int out = args.layers[args.depth - 1].out;
  const int tile_count = *tiles.group_count * kGroupTiles;
  uint16_t* list = lists[threadIdx.x / 32];

  int next_tile;
  int next_box;  // One word for each lane: a value that all share would be waited for at once.
  const auto draw = [&] {
    const int turn = __shfl_sync(~0U, lane == 0 ? atomicAdd(&drawn, 1) : 0, 0);
    next_tile = (turn / kGroupTiles * gridDim.x + blockIdx.x) * kGroupTiles + turn % kGroupTiles;
    if (next_tile >= tile_count) return;
    next_box = __ldg(reinterpret_cast<const int*>(tiles.boxes + next_tile) + lane % 4);
    ptx::prefetch(tiles.points + int64_t{kTilePoints} * next_tile + 2 * lane);
  };
  for (draw(); next_tile < tile_count;) {
    const int64_t tile = next_tile;
    const int cloud = __shfl_sync(~0U, next_box, offsetof(TileBox, cloud) / sizeof(int));
    draw();
    if (cloud < 0) continue;
    const TilePoint* points = tiles.points + kTilePoints * tile;
    const uint4* slacks = bounds.slacks + tile * (out / 8);
    ptx::prefetch(bounds.models[tile].column_pairs + 2 * lane);
    ptx::prefetch(slacks + min(2 * lane, out / 8 - 1));
    ptx::prefetch(slacks + min(2 * lane + 64, out / 8 - 1));

    bool finite = true;
    unsigned longest = 0;
    const auto wide = in_two_halves<kTilePoints>([&](int from) {
      float xyz[3][kTilePoints / 16];
#pragma unroll
      for (int i = 0; i < kTilePoints / 16; ++i) {
        const float4 own =
            __ldg(reinterpret_cast<const float4*>(points + from) + lane_row() + 8 * i);
        xyz[0][i] = own.x, xyz[1][i] = own.y, xyz[2][i] = own.z;
        finite &= is_finite(own.x) & is_finite(own.y) & is_finite(own.z);
      }
      FirstLayer<kTilePoints / 2> first_layer(args.layers[0], cloud);
#pragma unroll
      for (const auto& x : xyz) first_layer.add_channel(x);
      const auto half = run_hidden_layers(args, cloud, first_layer, finite);
      longest = max(longest, longest_residual(half, points + from, bounds.models[tile]));
      return half;
    });
    const uint32_t residual = residual_limit(longest);
    if ((residual & 0x7fff) >= 0x7c00) finite &= wide.finite();
    if (!finite) report_not_finite(args, cloud);

#pragma unroll 1
    for (int first = 0; first < out; first += kListChannels) {
      const int count = list_channels(slacks + first / 8, out - first, residual, list);
      run_last_layer(
          args, cloud, wide, count, [&](int i) -> unsigned { return first + list[i]; },
          outboxes[threadIdx.x / 32]);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace skipping

void invert_row_norms(const void* weight, int rows, float* inverse_norms) {
  skipping::invert_row_norms<<<rows / kMmaWidthStep, kMmaWidthStep, 0, current_stream()>>>(
      static_cast<const __half*>(weight), inverse_norms);
  check_launch("invert_row_norms");
}

void point_mlp_max_skipping(const PointMlpArgs& args, const Tiles& tiles,
                            const float* inverse_norms) {
  using skipping::kBoundWarps;
  using skipping::kWarps;
  PointMlpArgs on_samples = args;
  on_samples.points = tiles.samples;
  on_samples.segments = {tiles.sample_offsets, 0, Tiles::sample_rows(args.segments),
                         args.segments.count};
  point_mlp_max_mma(on_samples);

  const int64_t most_tiles = Tiles::most_tiles(args.segments);
  const int out = args.layers[args.depth - 1].out;
  const Buffer scratch(most_tiles * (sizeof(skipping::TileModel) + out * sizeof(__half)),
                       Memory::kCuda);
  auto* models = static_cast<skipping::TileModel*>(scratch.data());
  const skipping::Bounds bounds{inverse_norms, models,
                                reinterpret_cast<uint4*>(models + most_tiles)};
  const auto blocks = static_cast<unsigned>(ceil_div(most_tiles / kGroupTiles, kBoundWarps));
  skipping::bound_tiles<<<blocks, 32 * kBoundWarps, 0, current_stream()>>>(args, tiles, bounds);
  check_launch("bound_tiles");
  skipping::finish_tiles<<<gpu_info().multiprocessors, 32 * kWarps, 0, current_stream()>>>(
      args, tiles, bounds);
  check_launch("finish_tiles");
}

}  // namespace cuda
}  // namespace onecu
