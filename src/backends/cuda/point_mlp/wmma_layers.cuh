// A point MLP's layers in WMMA, on a tile of shared memory that has a row for each point.
//
// The order of a fragment's elements differs between cards, so only element-wise work is done in
// registers; the rest goes through a small patch of shared memory that each warp has.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wmma.h"
#include "backends/cuda/tile/float_vector.cuh"
#include "backends/cuda/tile/wmma_fragments.cuh"

namespace onecu {
namespace cuda {
namespace wmma_layers {

// Rows are padded by 16 bytes, so that those of a fragment fall in different banks.
constexpr int kTileStride = kWideWidth + 8;
constexpr int kPatchStride = kWmmaWidthStep + 4;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
constexpr float kLargestHalf = 65504.0F;

// Stores relu(accumulators) as eight halves. Returns false if one does not fit.
__device__ __forceinline__ bool store_relu(const float (&accumulators)[8], __half* to) {
  bool fits = true;
  uint32_t pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    fits &= accumulators[2 * i] <= kLargestHalf && accumulators[2 * i + 1] <= kLargestHalf;
    const __half2 pair =
        __floats2half2_rn(fmaxf(accumulators[2 * i], 0.0F), fmaxf(accumulators[2 * i + 1], 0.0F));
    memcpy(&pairs[i], &pair, sizeof pair);
  }
  *reinterpret_cast<uint4*>(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  return fits;
}

// A lane takes one point, whose channels are `stride` values apart.
__device__ __forceinline__ bool run_first_layer(const PointMlpArgs& args, int cloud,
                                                const float* point, int stride, __half* to) {
  const float* weight = args.layers[0].weight_for<float>(cloud);
  bool finite = true;
  float accumulators[kNarrowWidth / 8][8];
#pragma unroll
  for (int j = 0; j < kNarrowWidth / 8; ++j)
    read_eight(args.layers[0].bias + 8 * j, accumulators[j]);
#pragma unroll 1
  for (int channel = 0; channel < args.channels; ++channel) {
    const float x = point[channel * stride];
    finite &= is_finite(x);
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      float w[8];
      read_eight(weight + channel * kNarrowWidth + 8 * j, w);
#pragma unroll
      for (int i = 0; i < 8; ++i) accumulators[j][i] += x * w[i];
    }
  }
#pragma unroll
  for (int j = 0; j < kNarrowWidth / 8; ++j) finite &= store_relu(accumulators[j], to + 8 * j);
  return finite;
}

// Replaces the first 64 columns of a warp's 32 `rows` by the layer's output.
__device__ __forceinline__ bool run_hidden_layer(const PackedLayer& layer, int cloud, __half* rows,
                                                 float* patch) {
  constexpr int kSteps = kNarrowWidth / 16;
  WmmaA points[2][kSteps];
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
    WmmaAccumulator accumulators[2];
    wmma::fill_fragment(accumulators[0], 0.0F);
    wmma::fill_fragment(accumulators[1], 0.0F);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      WmmaB weight;
      wmma::load_matrix_sync(
          weight, layer.weight_for<__half>(cloud) + first * kNarrowWidth + step * 256, 16);
      wmma::mma_sync(accumulators[0], points[0][step], weight, accumulators[0]);
      wmma::mma_sync(accumulators[1], points[1][step], weight, accumulators[1]);
    }
    float bias[8];
    read_eight(layer.bias + first + column, bias);
    wmma::store_matrix_sync(patch, accumulators[0], kPatchStride, wmma::mem_row_major);
    wmma::store_matrix_sync(patch + 16, accumulators[1], kPatchStride, wmma::mem_row_major);
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float values[8];
      read_eight(patch + row * kPatchStride + 16 * half + column, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += bias[i];
      finite &= store_relu(values, rows + (16 * half + row) * kTileStride + first + column);
    }
    __syncwarp();
  }
  return finite;
}

// Every layer but the last, from each lane's `point` to its row of the warp's 32 `rows`. Returns
// false if a value is not finite.
__device__ __forceinline__ bool run_small_layers(const PointMlpArgs& args, int cloud,
                                                 const float* point, int stride, __half* rows,
                                                 float* patch) {
  bool finite = run_first_layer(args, cloud, point, stride, rows + threadIdx.x % 32 * kTileStride);
  __syncwarp();
  for (int layer = 1; layer < args.depth - 1; ++layer) {
    finite &= run_hidden_layer(args.layers[layer], cloud, rows, patch);
  }
  return finite;
}

// 32 channels of the last layer.
struct LastWeights : WmmaWeights<kWideWidth / 16> {
  static constexpr int kSteps = kWideWidth / 16;

  // Returns to lane l the maximum of channel l over the tile's first `rows` rows, rounded up to 32.
  __device__ __forceinline__ float max_over(const __half* tile, int rows, float* patch) const {
    WmmaAccumulator maxima[2];
    wmma::fill_fragment(maxima[0], -INFINITY);
    wmma::fill_fragment(maxima[1], -INFINITY);
#pragma unroll 1
    for (int row = 0; row < rows; row += 32) {
      // Four independent accumulators hide a product's latency.
      const auto product = multiply<2>(tile + row * kTileStride, kTileStride);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int e = 0; e < WmmaAccumulator::num_elements; ++e) {
          maxima[i % 2].x[e] = fmaxf(maxima[i % 2].x[e], product.at[i / 2][i % 2].x[e]);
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
};
#endif

}  // namespace wmma_layers
}  // namespace cuda
}  // namespace onecu
