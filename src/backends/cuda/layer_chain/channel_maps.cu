// A warp takes a channel, and adds its parts in float64.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/layer_chain/channel_maps.h"
#include "backends/cuda/layer_chain/halves.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kMapWarps = 2;

struct ChannelMeans {
  double mean, product;
  float largest;

  __device__ ChannelMeans(const PartialSums& sums, int channel, double share)
      : mean(0), product(0), largest(0) {
    constexpr int kBatch = 9;  // Loads in flight.
    for (int first = threadIdx.x; first < sums.parts; first += 32 * kBatch) {
      ChannelSums own[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        own[i] = first + 32 * i < sums.parts ? sums.at(channel, first + 32 * i) : ChannelSums{};
#pragma unroll
      for (const ChannelSums& part : own)
        mean += part.sum, product += part.product, largest = fmaxf(largest, part.largest);
    }
    for (int other = 1; other < 32; other *= 2) {
      mean += __shfl_xor_sync(~0U, mean, other);
      product += __shfl_xor_sync(~0U, product, other);
    }
    mean *= share, product *= share, largest = largest_in_warp(largest);
  }
};

// Of the ReLU of a normal distribution. It need only be near the true one.
__device__ inline float rough_relu_mean(float mean, float deviation) {
  return 0.5F * (mean + sqrtf(mean * mean + 0.64F * deviation * deviation));
}

__global__ void activation_maps(const LayerChannels layer, const PartialSums sums,
                                const Activations x, const PackedWeight weight,
                                ActivationMap* maps) {
  const int channel = blockIdx.x * kMapWarps + threadIdx.y;
  if (channel >= layer.width) {
    ptx::wait_for_earlier_kernels();
    if (threadIdx.x == 0) maps[channel] = {};
    return;
  }
  // The kernel before this one writes only z and the sums. The rest is read first, through L2.
  const bool has_norm = layer.gamma != nullptr;
  const auto of_norm = [&](const float* values, float otherwise) {
    return has_norm ? __ldcg(values + channel) : otherwise;
  };
  const float bias = __ldcg(layer.bias + channel);
  const float gamma = of_norm(layer.gamma, 1), beta = of_norm(layer.beta, 0);
  const float old_mean = of_norm(layer.running_mean, 0);
  const float old_variance = of_norm(layer.running_variance, 0);
  float offset = 0;
#pragma unroll 4
  for (int in = 2 * threadIdx.x; in < x.z.stride; in += 64) {
    const auto* pair = reinterpret_cast<const uint32_t*>(weight.at(channel, in));
    const float2 high = widened_pair(__ldcg(pair));
    const float2 rest = widened_pair(__ldcg(pair + PackedWeight::kBlockHalves / 2));
    offset += (high.x + rest.x) * __ldcg(&x.maps[in].centre) +
              (high.y + rest.y) * __ldcg(&x.maps[in + 1].centre);
  }
  offset = sum_among_lanes<32>(offset) + bias;
  const double share = 1.0 / layer.rows;
  ptx::wait_for_earlier_kernels();
  const ChannelMeans z(sums, channel, share);
  if (threadIdx.x != 0) return;

  const double spread = z.product - z.mean * z.mean;
  const float mean = z.mean, variance = spread < 0 ? 0 : spread;
  const bool of_batch = layer.uses_batch_statistics;
  const float inverse_deviation =
      has_norm ? 1 / sqrtf((of_batch ? variance : old_variance) + layer.eps) : 1;
  layer.mean[channel] = mean, layer.inverse_deviation[channel] = inverse_deviation;
  const float scale = gamma * inverse_deviation;
  const float shift = beta - scale * (of_batch ? mean : old_mean - offset);
  const bool has_relu = layer.activation == Activation::kRelu;
  const float y_mean = fmaf(scale, mean, shift);
  const float centre =
      nearest_half(has_relu ? rough_relu_mean(y_mean, scale * sqrtf(variance)) : y_mean);
  maps[channel] = {scale * layer.gain, shift * layer.gain - centre, has_relu ? -centre : -INFINITY,
                   centre};
  if (!of_batch) return;
  const float unbiased = variance * layer.rows / (layer.rows - 1);
  layer.running_mean[channel] = old_mean + layer.momentum * (mean + offset - old_mean);
  layer.running_variance[channel] = old_variance + layer.momentum * (unbiased - old_variance);
}

__global__ void gradient_maps(const LayerChannels layer, const PartialSums sums, const float* scale,
                              float* gamma_gradient, float* beta_gradient, GradientMap* maps) {
  const double share = 1.0 / layer.rows;
  ptx::wait_for_earlier_kernels();
  const int channel = blockIdx.x * kMapWarps + threadIdx.y;
  if (channel >= layer.width) {
    if (threadIdx.x == 0) maps[channel] = {};
    return;
  }
  const float stored_scale = scale != nullptr ? *scale : 1;
  const float gamma = layer.gamma != nullptr ? layer.gamma[channel] : 1;
  const double mean = layer.mean[channel], inverse_deviation = layer.inverse_deviation[channel];
  const ChannelMeans g(sums, channel, share);
  if (threadIdx.x != 0) return;

  const float unscale = layer.gain / stored_scale;
  const double of_g = gamma * inverse_deviation * unscale;
  const auto bound = static_cast<float>(fabs(of_g) * g.largest);
  if (!layer.uses_batch_statistics) {
    beta_gradient[channel] = g.mean * layer.rows * of_g;
    maps[channel] = {static_cast<float>(of_g), 0, 0, bound};
    return;
  }
  beta_gradient[channel] = g.mean * layer.rows * unscale;
  const double along = (g.product - mean * g.mean) * inverse_deviation;
  gamma_gradient[channel] = along * layer.rows * unscale;
  const double of_z = -of_g * along * inverse_deviation;
  maps[channel] = {static_cast<float>(of_g), static_cast<float>(of_z),
                   static_cast<float>(-of_g * g.mean - of_z * mean), bound};
}

inline Grid warp_for_each_channel(const LayerChannels& layer) {
  return {dim3(layer.stride / kMapWarps), dim3(32, kMapWarps), 0};
}

void make_activation_maps(const LayerChannels& layer, const PartialSums& sums, const Activations& x,
                          const PackedWeight& weight, ActivationMap* maps) {
  launch_pdl_in_graph("activation_maps", activation_maps, warp_for_each_channel(layer), layer, sums,
                      x, weight, maps);
}

void make_gradient_maps(const LayerChannels& layer, const PartialSums& sums, const float* scale,
                        float* gamma_gradient, float* beta_gradient, GradientMap* maps) {
  launch_pdl_in_graph("gradient_maps", gradient_maps, warp_for_each_channel(layer), layer, sums,
                      scale, gamma_gradient, beta_gradient, maps);
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
