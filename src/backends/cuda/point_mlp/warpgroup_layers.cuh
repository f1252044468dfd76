// Every layer of a point MLP but the last, as a warpgroup runs it with wgmma. A
// warp's share of the activations is laid out as in warp_layers.cuh, and has the same bits.
#pragma once

#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp/warp_layers.cuh"
#include "backends/cuda/ptx/wgmma.cuh"
#include "backends/cuda/tile/swizzle.cuh"
#include "backends/tile_args.h"

namespace onecu {
namespace cuda {
namespace warpgroup_layers {

// 64 channels of a hidden layer. A narrow layer has one slab, and the wide layer has two.
struct alignas(1024) Slab {
  // Each bias is the exact sum of three bf16 values, so that one more product can put it into the
  // accumulators. That is faster than moving it there. The biases come first because
  // compute-sanitizer counts 2,048 bytes for that operand, and would see it leave the last slab.
  uint4 biases[kNarrowWidth];
  char weight[kSlabBytes];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The A operand that adds up the parts of a bias: ones in its first eight columns.
struct BiasOperand {
  static constexpr uint32_t kTwoOnes = 0x3f803f80;  // In bf16.
  uint32_t pairs[4] = {kTwoOnes, kTwoOnes, 0, 0};

  __device__ __forceinline__ BiasOperand() { ptx::pin_registers(pairs); }
};

__device__ __forceinline__ void round_after_relu(const float (&accumulators)[32],
                                                 uint32_t (&pairs)[16]) {
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    pairs[i] = ptx::relu_to_halves(accumulators[2 * i], accumulators[2 * i + 1]);
  }
  ptx::pin_registers(pairs);  // Or the rounding is put off, and the accumulators stay taken.
}
#endif

// The small layers' weights for one cloud, in shared memory. A launch need not allocate the last
// slabs if the model is too shallow to use them.
struct alignas(1024) SmallWeights {
  float first[kMostTileChannels][kNarrowWidth];
  float first_biases[kNarrowWidth];
  Slab slabs[kWgmmaMaxNarrowLayers + 2];

  ONECU_HOST_DEVICE static size_t unused_bytes(const PointMlpArgs& args) {
    return (kWgmmaMaxNarrowLayers + 3 - args.depth) * sizeof(Slab);
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // `threads` threads call this together, and must then synchronise. All clouds have the same
  // biases.
  __device__ __forceinline__ void load(const PointMlpArgs& args, int cloud, int threads,
                                       bool also_biases) {
    const int thread = threadIdx.x % threads;
    const auto copy = [&](void* to, const void* from, int bytes) {
#pragma unroll 1
      for (int byte = 16 * thread; byte < bytes; byte += 16 * threads) {
        ptx::cp_async(ptx::shared_address(to) + byte, static_cast<const char*>(from) + byte);
      }
    };
    copy(first, args.layers[0].weight_for<float>(cloud), args.channels * sizeof first[0]);
    copy(first_biases, args.layers[0].bias, sizeof first_biases);
#pragma unroll 1
    for (int slab = 0; slab < args.depth - 1; ++slab) {
      const int layer = min(slab + 1, args.depth - 2),
                first_row = (slab + 1 - layer) * kNarrowWidth;
      copy(slabs[slab].weight,
           args.layers[layer].weight_for<uint16_t>(cloud) + first_row * kNarrowWidth, kSlabBytes);
    }
#pragma unroll 1
    for (int i = thread; i < (args.depth - 1) * kNarrowWidth && also_biases; i += threads) {
      const int layer = min(i / kNarrowWidth + 1, args.depth - 2);
      slabs[i / kNarrowWidth].biases[i % kNarrowWidth] =
          bf16_parts(__ldg(args.layers[layer].bias + i - (layer - 1) * kNarrowWidth));
    }
    ptx::cp_async_wait_all();
    ptx::fence_proxy_async();
  }

  // read_channel(k, x) fills x with channel k of each of the lane's rows.
  template <int kRows, class ReadChannel>
  __device__ __forceinline__ warp_layers::Activations<kRows, kNarrowWidth> run_first_layer(
      int channels, const ReadChannel& read_channel) const {
    float2 sums[kNarrowWidth / 8][kRows / 8];
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      const float2 bias = own_columns(first_biases, j);
#pragma unroll
      for (float2& sum : sums[j]) sum = bias;
    }
    const auto add_channel = [&](int channel) {
      float x[kRows / 8];
      read_channel(channel, x);
#pragma unroll
      for (int j = 0; j < kNarrowWidth / 8; ++j) {
        const float2 w = own_columns(first[channel], j);
#pragma unroll
        for (int i = 0; i < kRows / 8; ++i) {
          sums[j][i] = {fmaf(x[i], w.x, sums[j][i].x), fmaf(x[i], w.y, sums[j][i].y)};
        }
      }
    };
#pragma unroll
    for (int channel = 0; channel < kLeastTileChannels; ++channel) add_channel(channel);
#pragma unroll 1
    for (int channel = kLeastTileChannels; channel < channels; ++channel) add_channel(channel);
    warp_layers::Activations<kRows, kNarrowWidth> narrow;
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        narrow.at(i, j) = ptx::relu_to_halves(sums[j][i].x, sums[j][i].y);
      }
    }
    return narrow;
  }

  // For start_product() and run_slab(). The wide layer has the two slabs from depth - 3.
  __device__ __forceinline__ uint32_t slab_address(int slab) const {
    // Lane 0 adds nothing. Without a real shuffle, ptxas keeps every descriptor in a register.
    return ptx::warp_uniform(ptx::shared_address(slabs + slab) + threadIdx.x % 32);
  }

 private:
  __device__ static uint4 bf16_parts(float value) {
    const uint32_t high = __float_as_uint(value) & 0xffff0000;
    if (!is_finite(value)) return {ptx::to_bf16_pair(value, 0), 0, 0, 0};
    const float rest = value - __uint_as_float(high);
    const uint32_t middle = __float_as_uint(rest) & 0xffff0000;
    return {high | middle >> 16, __float_as_uint(rest - __uint_as_float(middle)) >> 16, 0, 0};
  }

  __device__ static float2 own_columns(const float* row, int j) {
    return reinterpret_cast<const float2*>(row)[4 * j + lane_pair()];
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Issues accumulators = bias + input times a slab, for 16 rows of each warp.
__device__ __forceinline__ void start_product(float (&accumulators)[32], const uint32_t* input,
                                              uint32_t slab, const BiasOperand& ones) {
  ptx::wgmma_bf16(accumulators, ones.pairs,
                  ptx::plain_descriptor(slab + offsetof(Slab, biases), 128, 0));
#pragma unroll
  for (int step = 0; step < kNarrowWidth / 16; ++step) {
    ptx::wgmma(accumulators, input + 4 * step,
               ptx::MatrixDescriptor::at(slab + offsetof(Slab, weight)) + 32 * step, true);
  }
}

// The same, to the end of its ReLU. `output` may be `input`.
__device__ __forceinline__ void run_slab(uint32_t slab, uint32_t (&input)[16],
                                         uint32_t (&output)[16]) {
  const BiasOperand ones;
  float accumulators[32];
  ptx::pin_registers(input);
  ptx::wgmma_fence();
  start_product(accumulators, input, slab, ones);
  ptx::wgmma_commit();
  ptx::wgmma_wait(accumulators);
  round_after_relu(accumulators, output);
}
#endif

}  // namespace warpgroup_layers
}  // namespace cuda
}  // namespace onecu
