// The fused point kernel for the V100 and later: WMMA, fp16 operands, fp32 sums.
//
// A block takes tiles of 32 points for each of its warps. First every warp runs the small layers
// on its own 32 points, in place, in a [points, 128] tile of shared memory. Then every warp takes
// 32 channels of the last layer at a time, holds their weights in registers (128 of them on a
// V100, whose fragments are twice the size), and passes over the whole tile. Each fragment read
// from shared memory so feeds two products, and the weights come from L2 once a tile.
//
// The order of a fragment's elements differs between cards, so only element-wise work is done in
// registers; the rest goes through a small patch of shared memory that each warp has.
#include <cuda_fp16.h>

#include "backends/cuda/cloud_runs.cuh"
#include "backends/cuda/point_mlp_max_wmma.h"
#include "core/cuda_check.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>
#endif

namespace onecu {
namespace cuda {
namespace wmma_tier {

constexpr int kBlockChannels = 1024;
// Rows are padded by 16 bytes, so that those of a fragment fall in different banks.
constexpr int kTileStride = kWideWidth + 8;
constexpr int kPatchStride = kWmmaWidthStep + 4;

template <int kWarps>
struct alignas(128) Shared {
  __half tile[32 * kWarps][kTileStride];
  float patches[kWarps][16][kPatchStride];
  float maxima[kBlockChannels];  // Each entry is used by one thread only.
};
static_assert(sizeof(Shared<8>) <= 96 * 1024, "a V100 gives a block 96 KB");
static_assert(sizeof(Shared<4>) <= 48 * 1024, "every card gives a block 48 KB");

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;
using PointFragment = wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major>;
using WeightFragment = wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major>;
using SumFragment = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

constexpr float kLargestHalf = 65504.0F;

// Stores relu(sums) as eight halves. Returns false if one does not fit.
__device__ __forceinline__ bool store_rectified(const float (&sums)[8], __half* to) {
  bool fits = true;
  uint32_t pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    fits &= sums[2 * i] <= kLargestHalf && sums[2 * i + 1] <= kLargestHalf;
    const __half2 pair = __floats2half2_rn(fmaxf(sums[2 * i], 0.0F), fmaxf(sums[2 * i + 1], 0.0F));
    memcpy(&pairs[i], &pair, sizeof pair);
  }
  *reinterpret_cast<uint4*>(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  return fits;
}

__device__ __forceinline__ void load_eight(const float* from, float (&to)[8]) {
#pragma unroll
  for (int i = 0; i < 8; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
  }
}

// A lane takes one point.
__device__ __forceinline__ bool run_first_layer(const PointMlpArgs& args, int cloud, int row,
                                                __half* to) {
  const float* point = args.points + static_cast<int64_t>(row) * args.channels;
  const float* weight = args.layers[0].weight_for<float>(cloud);
  bool finite = true;
  float sums[kNarrowWidth / 8][8];
#pragma unroll
  for (int j = 0; j < kNarrowWidth / 8; ++j) load_eight(args.layers[0].bias + 8 * j, sums[j]);
#pragma unroll 1
  for (int channel = 0; channel < args.channels; ++channel) {
    const float x = point[channel];
    finite &= is_finite(x);
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      float w[8];
      load_eight(weight + channel * kNarrowWidth + 8 * j, w);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[j][i] += x * w[i];
    }
  }
#pragma unroll
  for (int j = 0; j < kNarrowWidth / 8; ++j) finite &= store_rectified(sums[j], to + 8 * j);
  return finite;
}

// Replaces the first 64 columns of a warp's 32 `rows` by the layer's output.
__device__ __forceinline__ bool run_hidden_layer(const PackedLayer& layer, int cloud, __half* rows,
                                                 float* patch) {
  constexpr int kSteps = kNarrowWidth / 16;
  PointFragment points[2][kSteps];
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    wmma::load_matrix_sync(points[i / kSteps][i % kSteps],
                           rows + i / kSteps * 16 * kTileStride + i % kSteps * 16, kTileStride);
  }
  const int row = threadIdx.x % 16;
  const int column = threadIdx.x % 32 / 16 * 8;
  bool finite = true;
#pragma unroll 1
  for (int first = 0; first < layer.out; first += 16) {
    SumFragment sums[2];
    wmma::fill_fragment(sums[0], 0.0F);
    wmma::fill_fragment(sums[1], 0.0F);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      WeightFragment weight;
      wmma::load_matrix_sync(
          weight, layer.weight_for<__half>(cloud) + first * kNarrowWidth + step * 256, 16);
      wmma::mma_sync(sums[0], points[0][step], weight, sums[0]);
      wmma::mma_sync(sums[1], points[1][step], weight, sums[1]);
    }
    float bias[8];
    load_eight(layer.bias + first + column, bias);
    wmma::store_matrix_sync(patch, sums[0], kPatchStride, wmma::mem_row_major);
    wmma::store_matrix_sync(patch + 16, sums[1], kPatchStride, wmma::mem_row_major);
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float values[8];
      load_eight(patch + row * kPatchStride + 16 * half + column, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += bias[i];
      finite &= store_rectified(values, rows + (16 * half + row) * kTileStride + first + column);
    }
    __syncwarp();
  }
  return finite;
}

// For the 32 channels at `weight`, returns to lane l the maximum of channel l over the tile's
// first `rows` rows, rounded up to 32.
__device__ __forceinline__ float run_last_layer(const __half* weight, const __half* tile, int rows,
                                                float* patch) {
  constexpr int kSteps = kWideWidth / 16;
  WeightFragment weights[2][kSteps];
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    wmma::load_matrix_sync(weights[i / kSteps][i % kSteps], weight + i * 256, 16);
  }
  SumFragment maxima[2];
  wmma::fill_fragment(maxima[0], -INFINITY);
  wmma::fill_fragment(maxima[1], -INFINITY);
#pragma unroll 1
  for (int row = 0; row < rows; row += 32) {
    SumFragment sums[4];  // Four independent chains hide a product's latency.
#pragma unroll
    for (int i = 0; i < 4; ++i) wmma::fill_fragment(sums[i], 0.0F);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        PointFragment points;
        wmma::load_matrix_sync(points, tile + (row + 16 * half) * kTileStride + 16 * step,
                               kTileStride);
        wmma::mma_sync(sums[2 * half], points, weights[0][step], sums[2 * half]);
        wmma::mma_sync(sums[2 * half + 1], points, weights[1][step], sums[2 * half + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int e = 0; e < SumFragment::num_elements; ++e) {
        maxima[i % 2].x[e] = fmaxf(maxima[i % 2].x[e], sums[i].x[e]);
      }
    }
  }
  wmma::store_matrix_sync(patch, maxima[0], kPatchStride, wmma::mem_row_major);
  wmma::store_matrix_sync(patch + 16, maxima[1], kPatchStride, wmma::mem_row_major);
  __syncwarp();
  float maximum = -INFINITY;
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    maximum = fmaxf(maximum, patch[row * kPatchStride + threadIdx.x % 32]);
  }
  __syncwarp();
  return maximum;
}
#endif

template <int kWarps>
__global__ void __launch_bounds__(32 * kWarps) point_mlp_max_wmma(const PointMlpArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  constexpr int kThreads = 32 * kWarps;  // And rows of a tile.
  extern __shared__ __align__(128) char wmma_shared[];
  auto& shared = *reinterpret_cast<Shared<kWarps>*>(wmma_shared);
  const int thread = threadIdx.x;
  const int warp_start = thread / 32 * 32;
  float* patch = shared.patches[thread / 32][0];
  const PackedLayer& last = args.layers[args.depth - 1];
  const int first_channel = blockIdx.y * kBlockChannels;
  const int channels = min(last.out - first_channel, kBlockChannels);
  const __half* last_weight = last.weight_for<__half>(0) + first_channel * kWideWidth;

  CloudRuns<kThreads> runs(args.segments);
  CloudRun run;
  while (runs.next(args.segments, run)) {
    for (int c = thread; c < channels; c += kThreads) shared.maxima[c] = -INFINITY;
    bool finite = true;
    for (int row = run.begin; row < run.end; row += kThreads) {
      const int rows = min(run.end - row, kThreads);
      if (warp_start < rows) {
        finite &=
            run_first_layer(args, run.cloud, row + min(thread, rows - 1), shared.tile[thread]);
        __syncwarp();
        for (int layer = 1; layer < args.depth - 1; ++layer) {
          finite &= run_hidden_layer(args.layers[layer], run.cloud, shared.tile[warp_start], patch);
        }
      }
      __syncthreads();
      for (int c = thread; c < channels; c += kThreads) {
        const __half* weight = last_weight + c / 32 * 32 * kWideWidth;
        shared.maxima[c] =
            fmaxf(shared.maxima[c], run_last_layer(weight, shared.tile[0], rows, patch));
      }
      __syncthreads();
    }
    for (int c = thread; c < channels; c += kThreads) {
      merge_maximum(args, run.cloud, first_channel + c, shared.maxima[c]);
    }
    if (!finite) report_not_finite(args, run.cloud);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kWarps>
void launch(const PointMlpArgs& args) {
  constexpr int kThreads = 32 * kWarps;
  constexpr size_t kBytes = sizeof(Shared<kWarps>);
  const auto kernel = point_mlp_max_wmma<kWarps>;
  ONECU_CUDA_CALL(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  int resident = 0;
  ONECU_CUDA_CALL(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, kBytes));
  const dim3 blocks(
      CloudRuns<kThreads>::useful_blocks(args.segments, resident * gpu_info().multiprocessors),
      ceil_div(args.width, kBlockChannels));
  kernel<<<blocks, kThreads, kBytes, current_stream()>>>(args);
  check_launch("point_mlp_max_wmma");
}

}  // namespace wmma_tier

void point_mlp_max_wmma(const PointMlpArgs& args) {
  // The larger tile halves the weights' traffic. Turing has no room for it, and small clouds
  // would leave half of its warps idle.
  const bool fits = gpu_info().shared_bytes_per_block >= sizeof(wmma_tier::Shared<8>);
  if (fits && args.segments.rows > int64_t{128} * args.segments.count) {
    wmma_tier::launch<8>(args);
  } else {
    wmma_tier::launch<4>(args);
  }
}

}  // namespace cuda
}  // namespace onecu
