// A point MLP with split operands, as one warp runs it on 32 points; see fp16x3.h. The activations
// stay in registers and the weights come through L1, as in warp_layers.cuh.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/point_mlp/split/fp16x3.h"
#include "backends/cuda/point_mlp/warp_layers.cuh"

namespace onecu {
namespace cuda {
namespace split_layers {

constexpr int kWarpPoints = 32;  // The last layer's input then takes 128 registers.
constexpr int kSplitWarps = 8;

ONECU_HOST_DEVICE inline float* largest_activations(const PointMlpArgs& args) {
  return args.maxima + static_cast<int64_t>(args.segments.count) * args.width;
}

ONECU_HOST_DEVICE inline int bias_offset(int cloud) { return cloud * kWideWidth; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;

constexpr int kLanePoints = kWarpPoints / 8;
using Accumulators = float[kWarpPoints / 16][4];

__device__ __forceinline__ uint32_t to_halves(float first, float second) {
  const __half2 halves = __floats2half2_rn(first, second);
  uint32_t pair;
  memcpy(&pair, &halves, sizeof pair);
  return pair;
}

template <int kWidth>
struct SplitActivations {
  Activations<kWarpPoints, kWidth> high, low;

  // Sets the eight columns from 8 * j to the ReLU of `sums`, and raises the pair `largest` to them.
  __device__ __forceinline__ void set_after_relu(int j, const Accumulators& sums,
                                                 uint32_t& largest) {
#pragma unroll
    for (int i = 0; i < kLanePoints; ++i) {
      const float* x = sums[i / 2] + i % 2 * 2;
      high.at(i, j) = ptx::relu_to_halves(x[0], x[1]);
      const float2 rounded = ptx::from_halves(high.at(i, j));
      low.at(i, j) = to_halves((fmaxf(x[0], 0) - rounded.x) * kLowScale,
                               (fmaxf(x[1], 0) - rounded.y) * kLowScale);
      if (i % 2 == 1) largest = ptx::max_relu_halves(largest, high.at(i - 1, j), high.at(i, j));
    }
  }
};

// Eight rows of a weight.
template <int kWidth>
struct SplitRows {
  WeightRows<kWidth> high, low;

  // The low parts lie layer.out rows after the high ones.
  __device__ __forceinline__ void load(const PackedLayer& layer, int cloud, unsigned row,
                                       int rows_on = 0) {
    high.load({layer.weight_for<uint16_t>(cloud), row}, rows_on);
    low.load({layer.weight_for<uint16_t>(cloud), row + layer.out}, rows_on);
  }

  // Tensor cores truncate each sum. The two small products therefore have accumulators of their
  // own, where that costs nothing.
  __device__ __forceinline__ void multiply(const SplitActivations<kWidth>& input,
                                           Accumulators& sums, float2 bias = {}) const {
    Accumulators by_low_weights, by_low_inputs;
    high.multiply(input.high, sums, bias, bias);
    high.multiply(input.low, by_low_inputs);
    low.multiply(input.high, by_low_weights);
#pragma unroll
    for (int i = 0; i < 2 * kLanePoints; ++i) {
      float& sum = sums[i / 4][i % 4];
      sum = fmaf(by_low_weights[i / 4][i % 4] + by_low_inputs[i / 4][i % 4], 1 / kLowScale, sum);
    }
  }
};

template <int kOut>
__device__ __forceinline__ SplitActivations<kOut> run_split_layer(
    const PackedLayer& layer, int cloud, const SplitActivations<kNarrowWidth>& input,
    uint32_t& largest) {
  const float2* biases = lane_columns(layer.bias + bias_offset(cloud));
  SplitActivations<kOut> output;
#pragma unroll
  for (int j = 0; j < kOut / 8; ++j) {
    SplitRows<kNarrowWidth> weights;
    weights.load(layer, cloud, lane_row(), 8 * j);
    Accumulators sums;
    weights.multiply(input, sums, __ldg(biases + 4 * j));
    output.set_after_relu(j, sums, largest);
  }
  return output;
}

// Runs every layer but the last, and returns whether all inputs and activations were finite.
// read_channel(k, x) fills x with channel k of the lane's points.
template <class ReadChannel>
__device__ __forceinline__ bool run_small_split_layers(const PointMlpArgs& args, int cloud,
                                                       const ReadChannel& read_channel,
                                                       SplitActivations<kWideWidth>& wide) {
  uint32_t largest = 0;
  FirstLayer<kWarpPoints> first(args.layers[0], cloud, bias_offset(cloud));
  const auto add_channel = [&](int channel) {
    float x[kLanePoints];
    read_channel(channel, x);
#pragma unroll
    for (const float value : x) largest = is_finite(value) ? largest : half_pair::kInfinityBits;
    first.add_channel(x);
  };
  int channel = 0;
  if (args.channels >= 3) {  // Three sets of loads in flight.
#pragma unroll
    for (; channel < 3; ++channel) add_channel(channel);
  }
#pragma unroll 1
  for (; channel < args.channels; ++channel) add_channel(channel);

  SplitActivations<kNarrowWidth> narrow;
#pragma unroll
  for (int j = 0; j < kNarrowWidth / 8; ++j) {
    Accumulators sums;
    memcpy(sums, first.sums(j), sizeof sums);
    narrow.set_after_relu(j, sums, largest);
  }
#pragma unroll 1
  for (int layer = 1; layer < args.depth - 2; ++layer) {
    narrow = run_split_layer<kNarrowWidth>(args.layers[layer], cloud, narrow, largest);
  }
  wide = run_split_layer<kWideWidth>(args.layers[args.depth - 2], cloud, narrow, largest);

  // Halves that are not negative order as their bits do, and a NaN is above them all.
  const uint32_t bits = __reduce_max_sync(~0U, max(largest >> 16, largest & 0xffff));
  if (threadIdx.x % 32 == 0) {
    ptx::atomic_max_not_negative(largest_activations(args) + cloud, ptx::from_halves(bits).x);
  }
  return bits < half_pair::kInfinityBits;
}

// Merges the points' maxima of channel_at(0) .. channel_at(count - 1) into the cloud's. It takes
// eight channels at a time and loads ahead, so channel_at must be valid up to count + 24.
template <class ChannelAt>
__device__ __forceinline__ void run_last_split_layer(const PointMlpArgs& args, int cloud,
                                                     const SplitActivations<kWideWidth>& input,
                                                     int count, const ChannelAt& channel_at) {
  const PackedLayer& layer = args.layers[args.depth - 1];
  // Lanes of even rows finish the left of their two columns, and those of odd rows the right.
  const bool odd = lane_row() % 2 == 1;
  const int own_column = 2 * lane_pair() + odd;
  SplitRows<kWideWidth> weights;
  weights.load(layer, 0, channel_at(lane_row()));
  unsigned next_row = channel_at(8 + lane_row());
#pragma unroll 1
  for (int done = 0; done < count; done += 8) {
    Accumulators sums;
    weights.multiply(input, sums);
    weights.load(layer, 0, next_row);
    next_row = channel_at(done + 16 + lane_row());
    const float left = fmaxf(fmaxf(sums[0][0], sums[0][2]), fmaxf(sums[1][0], sums[1][2]));
    const float right = fmaxf(fmaxf(sums[0][1], sums[0][3]), fmaxf(sums[1][1], sums[1][3]));
    float maximum = fmaxf(odd ? right : left, __shfl_xor_sync(~0U, odd ? left : right, 4));
    maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, 8));
    maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, 16));
    const bool merges = lane_row() < 2 && done + own_column < count;
    merge_maximum(args, cloud, merges ? channel_at(done + own_column) : args.width, maximum);
  }
}
#endif

}  // namespace split_layers
}  // namespace cuda
}  // namespace onecu
