// Every layer of a point MLP but the last, as a warpgroup runs it with wgmma on 64 xyz points. A
// warp's share of the activations is laid out as in warp_layers.cuh, and has the same bits.
#pragma once

#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp/warp_layers.cuh"
#include "backends/cuda/ptx/wgmma.cuh"
#include "backends/cuda/tile/swizzle.cuh"

namespace onecu {
namespace cuda {
namespace warpgroup_layers {

// The small layers' weights for one cloud, in shared memory. A launch need not allocate the last
// slabs if the model is too shallow to use them.
struct alignas(1024) SmallWeights {
  float first[4][kNarrowWidth];  // The weights of x, y and z, then the bias.
  float biases[kWgmmaMaxNarrowLayers + 2][kNarrowWidth];
  char slabs[kWgmmaMaxNarrowLayers + 2][kSlabBytes];

  static size_t unused_bytes(const PointMlpArgs& args) {
    return (kWgmmaMaxNarrowLayers + 3 - args.depth) * kSlabBytes;
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // `threads` threads call this together, and must then synchronise.
  __device__ __forceinline__ void load(const PointMlpArgs& args, int cloud, int threads) {
    const int thread = threadIdx.x % threads;
    const auto copy = [&](void* to, const void* from, int bytes) {
#pragma unroll 1
      for (int byte = 16 * thread; byte < bytes; byte += 16 * threads) {
        ptx::cp_async(ptx::shared_address(to) + byte, static_cast<const char*>(from) + byte);
      }
    };
    copy(first, args.layers[0].weight_for<float>(cloud), 3 * sizeof first[0]);
    copy(first[3], args.layers[0].bias, sizeof first[3]);
#pragma unroll 1
    for (int layer = 1; layer < args.depth - 1; ++layer) {
      const PackedLayer& packed = args.layers[layer];
      copy(biases[layer - 1], packed.bias, packed.out * sizeof(float));
      copy(slabs[layer - 1], packed.weight_for<uint16_t>(cloud), packed.out / 64 * kSlabBytes);
    }
    ptx::cp_async_wait_all();
    ptx::fence_proxy_async();
  }

  // `xyz` has each coordinate of the lane's two rows.
  __device__ __forceinline__ warp_layers::Activations<16, kNarrowWidth> run_first_layer(
      const float2 (&xyz)[3]) const {
    warp_layers::Activations<16, kNarrowWidth> narrow;
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      float2 upper = own_columns(first[3], j), lower = upper;
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        const float2 w = own_columns(first[k], j);
        upper = {fmaf(xyz[k].x, w.x, upper.x), fmaf(xyz[k].x, w.y, upper.y)};
        lower = {fmaf(xyz[k].y, w.x, lower.x), fmaf(xyz[k].y, w.y, lower.y)};
      }
      narrow.at(0, j) = ptx::relu_to_halves(upper.x, upper.y);
      narrow.at(1, j) = ptx::relu_to_halves(lower.x, lower.y);
    }
    return narrow;
  }

  // A narrow layer has one slab. The wide layer has the two from depth - 3, and may be run on one
  // at a time.
  template <int kOut>
  __device__ __forceinline__ warp_layers::Activations<16, kOut> run_hidden_layer(
      int slab, warp_layers::Activations<16, kNarrowWidth>& input) const {
    float accumulators[kOut / 2];
#pragma unroll
    for (int j = 0; j < kOut / 8; ++j) {
      const float2 bias = own_columns(biases[slab + j / 8], j % 8);
      accumulators[4 * j] = accumulators[4 * j + 2] = bias.x;
      accumulators[4 * j + 1] = accumulators[4 * j + 3] = bias.y;
    }
    const auto weight = ptx::MatrixDescriptor::at(ptx::shared_address(slabs[slab]));
    ptx::pin_registers(accumulators);
    ptx::pin_registers(input.pairs[0]);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kNarrowWidth / 16; ++step) {
      ptx::wgmma(accumulators, input.pairs[0] + 4 * step, weight + 32 * step, true);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait(accumulators);
    warp_layers::Activations<16, kOut> output;
#pragma unroll
    for (int i = 0; i < kOut / 4; ++i) {
      output.pairs[0][i] = ptx::relu_to_halves(accumulators[2 * i], accumulators[2 * i + 1]);
    }
    return output;
  }

 private:
  __device__ static float2 own_columns(const float* row, int j) {
    return reinterpret_cast<const float2*>(row)[4 * j + lane_pair()];
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Issues accumulators = A B', where B is 64 rows of 128 halves in the two slabs at `b`.
__device__ __forceinline__ void start_wide_product(float (&accumulators)[32], const uint32_t* a,
                                                   ptx::MatrixDescriptor b) {
#pragma unroll
  for (int step = 0; step < kWideWidth / 16; ++step) {
    ptx::wgmma(accumulators, a + 4 * step, b + (step / 4 * kSlabBytes + step % 4 * 32), step > 0);
  }
}
#endif

}  // namespace warpgroup_layers
}  // namespace cuda
}  // namespace onecu
