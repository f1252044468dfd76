// A point MLP as one warp runs it with mma.sync. The warp keeps its points' activations in
// registers from the first layer to the last, and reads weights (PackOrder::kLanes) through L1, so
// it waits for no other warp.
//
// Every accumulator starts from its bias and takes 16 values of k at a time, in order. The wgmma
// kernel does the same, so the two give the same bits.
#pragma once

#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/prefetch.cuh"
#include "backends/cuda/tile/half_pairs.cuh"
#include "backends/cuda/tile/lanes.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace warp_layers {

// A lane's share of [kRows, kWidth] halves, as A operands.
template <int kRows, int kWidth>
struct Activations {
  uint32_t pairs[kRows / 16][kWidth / 4];

  // Of the lane's row `i`, in the eight columns from 8 * j.
  __device__ uint32_t& at(int i, int j) { return pairs[i / 2][2 * j + i % 2]; }
  __device__ uint32_t at(int i, int j) const { return pairs[i / 2][2 * j + i % 2]; }

  __device__ __forceinline__ bool finite() const {
    uint32_t largest = 0;
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
#pragma unroll
      for (int i = 0; i < kRows / 8; i += 2) {
        largest = ptx::max_relu_halves(largest, at(i, j), at(i + 1, j));
      }
    }
    return half_pair::both_are_finite(largest);
  }
};

// Where a lane finds its share of a row of a weight, and of every second row after it.
template <int kWidth>
struct WeightAddress {
  const uint4* pieces[2];  // The even and the odd ones, of 32 columns each.

  __device__ __forceinline__ WeightAddress(const uint16_t* weight, unsigned row) {
    const unsigned first = row * (kWidth / 8) + row % 2 * 4 + lane_pair();
    pieces[0] = ptx::opaque(reinterpret_cast<const uint4*>(weight) + first);
    pieces[1] = ptx::opaque(reinterpret_cast<const uint4*>(weight) + (first ^ 4));
  }
};

// A B fragment of eight rows of a weight. Each lane gives its own row, so they can be gathered.
template <int kWidth>
struct WeightRows {
  uint4 pieces[kWidth / 32];

  __device__ __forceinline__ void load(const WeightAddress<kWidth>& address, int rows_on = 0) {
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i) {
      pieces[i] = __ldg(address.pieces[i % 2] + rows_on * (kWidth / 8) + i / 2 * 8);
    }
  }

  template <int kRows>
  __device__ __forceinline__ void multiply(const Activations<kRows, kWidth>& input,
                                           float (&accumulators)[kRows / 16][4],
                                           float2 upper_bias = {}, float2 lower_bias = {}) const {
    float start[4] = {upper_bias.x, upper_bias.y, lower_bias.x, lower_bias.y};
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      const uint4& piece = pieces[step / 2];
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) {
        ptx::mma(accumulators[m], input.pairs[m] + 4 * step, step % 2 == 0 ? piece.x : piece.z,
                 step % 2 == 0 ? piece.y : piece.w, step == 0 ? start : accumulators[m]);
      }
    }
  }
};

// The lane's two of the eight columns from 8 * j of `row` are at [4 * j] of this.
__device__ __forceinline__ const float2* lane_columns(const float* row) {
  return ptx::opaque(reinterpret_cast<const float2*>(row) + lane_pair());
}

// The first layer runs in fp32 without tensor cores, one input channel at a time. Here and below,
// `bias_offset` is for callers whose clouds have their own biases.
template <int kRows>
class FirstLayer {
 public:
  __device__ __forceinline__ FirstLayer(const PackedLayer& layer, int cloud, int bias_offset = 0)
      : weight_(lane_columns(layer.weight_for<float>(cloud))) {
    const float2* biases = lane_columns(layer.bias + bias_offset);
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      const float2 bias = __ldg(biases + 4 * j);
#pragma unroll
      for (float2& sum : accumulators_[j]) sum = bias;
    }
  }

  // x holds the channel's value for each of the lane's rows.
  __device__ __forceinline__ void add_channel(const float (&x)[kRows / 8]) {
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
      const float2 w = __ldg(weight_ + 4 * j);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        accumulators_[j][i] = {fmaf(x[i], w.x, accumulators_[j][i].x),
                               fmaf(x[i], w.y, accumulators_[j][i].y)};
      }
    }
    weight_ += kNarrowWidth / 2;
  }

  // Of each of the lane's rows, in the eight columns from 8 * j.
  __device__ const float2* sums(int j) const { return accumulators_[j]; }

  __device__ __forceinline__ Activations<kRows, kNarrowWidth> after_relu() const {
    Activations<kRows, kNarrowWidth> output;
#pragma unroll
    for (int j = 0; j < kNarrowWidth / 8; ++j) {
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        output.at(i, j) = ptx::relu_to_halves(accumulators_[j][i].x, accumulators_[j][i].y);
      }
    }
    return output;
  }

 private:
  const float2* weight_;
  float2 accumulators_[kNarrowWidth / 8][kRows / 8];
};

template <int kOut, int kRows>
__device__ __forceinline__ Activations<kRows, kOut> run_hidden_layer(
    const PackedLayer& layer, int cloud, const Activations<kRows, kNarrowWidth>& input,
    int bias_offset = 0) {
  const WeightAddress<kNarrowWidth> address(layer.weight_for<uint16_t>(cloud), lane_row());
  const float2* biases = lane_columns(layer.bias + bias_offset);
  Activations<kRows, kOut> output;
#pragma unroll
  for (int j = 0; j < kOut / 8; ++j) {
    WeightRows<kNarrowWidth> weights;
    weights.load(address, 8 * j);
    float accumulators[kRows / 16][4];
    // The bias is loaded twice, with different cache hints so that the loads are not merged. From
    // one load, ptxas would copy the pair into four registers before each product.
    weights.multiply(input, accumulators, __ldg(biases + 4 * j), __ldca(biases + 4 * j));
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      output.at(i, j) =
          ptx::relu_to_halves(accumulators[i / 2][i % 2 * 2], accumulators[i / 2][i % 2 * 2 + 1]);
    }
  }
  return output;
}

// Every layer between the first and the last. Clears `finite` if a narrow activation is not; the
// result is the caller's to check.
template <int kRows>
__device__ __forceinline__ Activations<kRows, kWideWidth> run_hidden_layers(
    const PointMlpArgs& args, int cloud, const FirstLayer<kRows>& first, bool& finite,
    int bias_offset = 0) {
  Activations<kRows, kNarrowWidth> narrow = first.after_relu();
  finite &= narrow.finite();
#pragma unroll 1
  for (int layer = 1; layer < args.depth - 2; ++layer) {
    narrow = run_hidden_layer<kNarrowWidth>(args.layers[layer], cloud, narrow, bias_offset);
    finite &= narrow.finite();
  }
  return run_hidden_layer<kWideWidth>(args.layers[args.depth - 2], cloud, narrow, bias_offset);
}

// Calls half_from(0) and half_from(kRows / 2), and stacks the results. The small layers on all rows
// at once would leave ptxas too few registers to overlap their products.
template <int kRows, class HalfFrom>
__device__ __forceinline__ Activations<kRows, kWideWidth> in_two_halves(const HalfFrom& half_from) {
  Activations<kRows, kWideWidth> whole{};
#pragma unroll 1
  for (int row = 0;; row += kRows / 2) {
    const Activations<kRows / 2, kWideWidth> half = half_from(row);
    memcpy(whole.pairs[kRows / 32], half.pairs, sizeof half);
    if (row > 0) return whole;
    memcpy(whole.pairs[0], half.pairs, sizeof half);
  }
}

// Every layer but the last, on the first kRows points of `run`.
template <int kRows>
struct SmallLayers {
  __device__ __forceinline__ static Activations<kRows, kWideWidth> run(const PointMlpArgs& args,
                                                                       const CloudRun& run,
                                                                       bool& finite) {
    FirstLayer<kRows> first(args.layers[0], run.cloud);
    const auto add_channel = [&](int channel) {
      float x[kRows / 8];
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        const int64_t point = min(run.begin + lane_row() + 8 * i, run.end - 1);
        x[i] = __ldg(args.points + point * args.channels + channel);
        finite &= is_finite(x[i]);
      }
      first.add_channel(x);
    };
    int channel = 0;
    if (args.channels >= 3) {  // Three sets of loads in flight.
#pragma unroll
      for (; channel < 3; ++channel) add_channel(channel);
    }
#pragma unroll 1
    for (; channel < args.channels; ++channel) add_channel(channel);
    return run_hidden_layers(args, run.cloud, first, finite);
  }
};

template <>
struct SmallLayers<64> {
  __device__ __forceinline__ static Activations<64, kWideWidth> run(const PointMlpArgs& args,
                                                                    const CloudRun& run,
                                                                    bool& finite) {
    return in_two_halves<64>([&](int from) {
      return SmallLayers<32>::run(args, {run.cloud, run.begin + from, run.end}, finite);
    });
  }
};

// A warp collects partial maxima here, four for each channel, and merges 96 channels at once.
// Shuffles and atomics after every product would take longer than the product itself.
struct StagedMaxima {
  static constexpr int kChannels = 96;
  float4 maxima[kChannels];
};

// Merges the rows' maxima of channel_at(0) .. channel_at(count - 1) into the cloud's. It takes 16
// channels at a time and loads ahead, so channel_at must be valid up to count + kChannelsAhead.
constexpr int kChannelsAhead = 48;
template <int kRows, class ChannelAt>
__device__ __forceinline__ void run_last_layer(const PointMlpArgs& args, int cloud,
                                               const Activations<kRows, kWideWidth>& input,
                                               int count, const ChannelAt& channel_at,
                                               StagedMaxima& staged) {
  const auto* weight = args.layers[args.depth - 1].weight_for<uint16_t>(0);
  // Lanes of even rows finish the left of their two columns, and those of odd rows the right.
  const bool odd = lane_row() % 2 == 1;
  float* const own_slot = &staged.maxima[2 * lane_pair() + odd].x + lane_row() / 2;
  WeightRows<kWideWidth> weights[2];
  unsigned next_rows[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    weights[i].load({weight, channel_at(8 * i + lane_row())});
    next_rows[i] = channel_at(16 + 8 * i + lane_row());
  }
#pragma unroll 1
  for (int first = 0; first < count; first += StagedMaxima::kChannels) {
    const int now = min(count - first, StagedMaxima::kChannels);
#pragma unroll 1
    for (int done = 0; done < now; done += 16) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float accumulators[kRows / 16][4];
        weights[i].multiply(input, accumulators);
        weights[i].load({weight, next_rows[i]});
        next_rows[i] = channel_at(first + done + 32 + 8 * i + lane_row());
        float left = fmaxf(accumulators[0][0], accumulators[0][2]);
        float right = fmaxf(accumulators[0][1], accumulators[0][3]);
#pragma unroll
        for (int m = 1; m < kRows / 16; ++m) {
          left = fmaxf(left, fmaxf(accumulators[m][0], accumulators[m][2]));
          right = fmaxf(right, fmaxf(accumulators[m][1], accumulators[m][3]));
        }
        own_slot[4 * (done + 8 * i)] =
            fmaxf(odd ? right : left, __shfl_xor_sync(~0U, odd ? left : right, 4));
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < StagedMaxima::kChannels / 32; ++i) {
      const int slot = 32 * i + threadIdx.x % 32;
      if (slot >= now) break;
      const float4 four = staged.maxima[slot];
      merge_maximum(args, cloud, channel_at(first + slot),
                    fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)));
    }
    __syncwarp();
  }
}

}  // namespace warp_layers
}  // namespace cuda
}  // namespace onecu
#endif
