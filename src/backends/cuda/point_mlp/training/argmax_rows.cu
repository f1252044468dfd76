#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/argmax_rows.h"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/product_then_reduce.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "backends/moment_gradient.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace argmax_rows {

constexpr int kThreads = 256;
constexpr int kCloudsTogether = 4;

// Eight lanes share one channel of a few clouds.
__global__ void __launch_bounds__(kThreads)
    evaluate_argmax_rows(const ArgmaxRows argmax, const uint64_t* keys, const float* bias,
                         Activation activation, float* values) {
  ptx::wait_for_earlier_kernels();
  const int wanted = blockIdx.x * (kThreads / 8) + threadIdx.x / 8;
  const int channel = min(wanted, argmax.width - 1), first_cloud = blockIdx.y * kCloudsTogether;
  const float own_bias = bias[channel];
  int rows[kCloudsTogether];
#pragma unroll
  for (int i = 0; i < kCloudsTogether; ++i)
    rows[i] = row_of_key(keys[min(first_cloud + i, argmax.clouds - 1) * argmax.width + channel]);
  float sums[kCloudsTogether] = {};
#pragma unroll
  for (int column = threadIdx.x % 8 * 8, k = 0; k < kMaxHalfWidth / 64; ++k, column += 64) {
    const int count = argmax.x.width - column;
    float weight[8], centre[8];
    load_eight(argmax.weight + channel * argmax.x.width + column, 1, count, weight);
    load_eight(argmax.centre + column, 1, count, centre);
#pragma unroll
    for (int i = 0; i < kCloudsTogether; ++i) {
      float x[8];
      unpack(*piece_at(argmax.x, rows[i], count > 0 ? column : 0), x);
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[i] += weight[j] * (x[j] - centre[j]);
    }
  }
#pragma unroll
  for (int i = 0; i < kCloudsTogether; ++i) {
    const float sum = sum_among_lanes<8>(sums[i]);
    if (wanted != channel || threadIdx.x % 8 != i || first_cloud + i >= argmax.clouds) continue;
    const int item = (first_cloud + i) * argmax.width + channel;
    values[item] = activate(activation, sum + own_bias);
    argmax.rows[item] = rows[i];
    argmax.owners[rows[i]] = channel;
  }
}

// A warp owns a channel. Each half-warp takes 16 clouds at a time, and each lane a piece of the
// row.
constexpr int kProductThreads = 128;

__global__ void __launch_bounds__(kProductThreads)
    sum_argmax_products(const ArgmaxRows argmax, const PooledGradient dy, float factor,
                        float* means, float* products, const ChannelMomentGradient then) {
  const int wanted = (blockIdx.x * kProductThreads + threadIdx.x) / 32;
  const int channel = min(wanted, argmax.width - 1);
  const int lane = threadIdx.x % 32;
  const int column = lane % 16 * 8;
  const int count = argmax.x.width - column;
  float centre[8], weights[8], sums[8] = {}, total = 0, squares = 0;
  load_eight(argmax.centre + column, 1, count, centre);
  load_eight(argmax.weight + channel * argmax.x.width + column, 1, count, weights);
  if (then.weight != nullptr && count > 0) then.prefetch(channel, column);
  ptx::wait_for_earlier_kernels();
  if (wanted != channel) return;
  for (int first = 0; first < argmax.clouds; first += 32) {
    const int item = min(first + lane, argmax.clouds - 1) * argmax.width + channel;
    const int row = argmax.rows[item];
    const float gradient = first + lane < argmax.clouds ? dy.at(item) : 0.0F;
    total += gradient, squares += gradient * gradient;
    const int owner = argmax.owners[row];
    uint4 pieces[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      pieces[i] = *piece_at(argmax.x, __shfl_sync(~0U, row, i, 16), count > 0 ? column : 0);
    }
    if (first + lane < argmax.clouds) dy.terms[item] = {owner, gradient};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float weight = __shfl_sync(~0U, gradient, i, 16);
      float x[8];
      unpack(pieces[i], x);
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] += weight * (x[j] - centre[j]);
    }
  }
  float length = 0;
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    length += weights[j] * weights[j];
    const float both = sums[j] + __shfl_xor_sync(~0U, sums[j], 16);
    if (lane < 16 && j < count) products[channel * argmax.x.width + column + j] = factor * both;
  }
  const float energy = sum_among_lanes<32>(squares) * sum_among_lanes<16>(length);
  total = sum_among_lanes<32>(total);
  if (lane == 0) means[channel] = factor * total, dy.energies[channel] = energy;
  __syncwarp();
  if (then.weight != nullptr) square_product::reduce_row(then, channel, argmax.x.width);
}

// A block owns one piece of all the argmax rows of one cloud. One point may be the argmax of
// hundreds of channels. Their terms are added in the slot of the one channel that owns the point,
// as fixed-point integers, whose sum does not depend on the order. Eight lanes share a term, so
// that few of a warp's atomics collide.
constexpr int kScatterThreads = 256;
constexpr int kSlots = 1024;
constexpr int kOwnSlots = kSlots / kScatterThreads;
constexpr float kUnit = 1 << 13;

// A kernel that has not waited for the one before must not trust its L1 cache.
__device__ __forceinline__ ArgmaxTerm load_past_l1(const ArgmaxTerm* term) {
  const int2 bits = __ldcg(reinterpret_cast<const int2*>(term));
  return {bits.x, __int_as_float(bits.y)};
}

// Brings the gradient's whole length to just under 2^12. Its elements are then about a thousand
// times below fp16's limit, and the faint part that every point gets is still above its smallest
// numbers. Choosing anew from each gradient leaves no loss scale to tune or to save.
__device__ __forceinline__ float choose_scale(const float* energies, int width) {
  __shared__ float warp_sums[kScatterThreads / 32];
  float sum = 0;
#pragma unroll 4
  for (int c = threadIdx.x; c < width; c += kScatterThreads) sum += __ldcg(energies + c);
  sum = sum_among_lanes<32>(sum);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = sum_among_lanes<kScatterThreads / 32>(warp_sums[threadIdx.x % (kScatterThreads / 32)]);
  int exponent = 0;
  frexpf(fmaxf(sqrtf(sum), 1e-15F), &exponent);
  return ldexpf(1.0F, 12 - exponent);
}

__global__ void __launch_bounds__(kScatterThreads, 4)
    spread_to_argmax_rows(const ArgmaxRows argmax, const PooledGradient dy, const HalfRows dx,
                          float* chosen_scale, bool overlaps) {
  if (!overlaps) ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) int sums[kSlots][8];
  __shared__ ArgmaxTerm terms[kSlots];
  const int column = blockIdx.x * 8;
  const int own_column = min(column + static_cast<int>(threadIdx.x) % 8, dx.width - 1);
  const int32_t* rows = argmax.rows + blockIdx.y * argmax.width;
  const float scale = choose_scale(dy.energies, argmax.width), factor = kUnit * scale;
  if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *chosen_scale = scale;
  for (int first_slot = 0; first_slot < argmax.width; first_slot += kSlots) {
    for (int i = threadIdx.x; i < 2 * kSlots; i += kScatterThreads) {
      reinterpret_cast<int4*>(sums)[i] = int4{};
    }
    int owned_rows[kOwnSlots] = {};  // -1 where the channel is not its row's owner.
    for (int first = 0; first < argmax.width; first += kSlots) {
#pragma unroll
      for (int i = 0, at = threadIdx.x; i < kOwnSlots; ++i, at += kScatterThreads) {
        const int c = min(first + at, argmax.width - 1);
        const int row = rows[c];
        const ArgmaxTerm term = load_past_l1(dy.terms + blockIdx.y * argmax.width + c);
        const int slot = term.owner - first_slot;
        // Other terms add zero, since a branch would make the weights' loads wait for each other.
        const bool counts = slot >= 0 && slot < kSlots && c == first + at;
        terms[at] = counts ? ArgmaxTerm{slot, term.gradient} : ArgmaxTerm{at, 0.0F};
        if (first == first_slot) owned_rows[i] = slot == at ? row : -1;
      }
      __syncthreads();
      constexpr int kTogether = 16;
      for (int at = threadIdx.x / 8; at < kSlots; at += kTogether * kScatterThreads / 8) {
        float weights[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const int c = min(first + at + i * kScatterThreads / 8, argmax.width - 1);
          weights[i] = __ldg(argmax.weight + c * dx.width + own_column);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const ArgmaxTerm term = terms[at + i * kScatterThreads / 8];
          atomicAdd(&sums[term.owner][threadIdx.x % 8],
                    __float2int_rn(factor * term.gradient * weights[i]));
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kOwnSlots; ++i) {
      if (owned_rows[i] < 0) continue;
      float values[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const int sum = sums[threadIdx.x + i * kScatterThreads][j];
        values[j] = column + j < dx.width ? static_cast<float>(sum) / kUnit : 0.0F;
      }
      *piece_at(dx, owned_rows[i], column) = pack_for(dx, column, values);
    }
    __syncthreads();
  }
  // One waiting block is enough for this kernel to end after the other.
  if (overlaps && blockIdx.x + blockIdx.y == 0) ptx::wait_for_earlier_kernels();
}

}  // namespace argmax_rows

void evaluate_argmax_rows(const ArgmaxRows& argmax, const uint64_t* keys, const float* bias,
                          Activation activation, float* values) {
  const dim3 blocks(ceil_div(argmax.width, argmax_rows::kThreads / 8),
                    ceil_div(argmax.clouds, argmax_rows::kCloudsTogether));
  launch_pdl_in_graph("evaluate_argmax_rows", argmax_rows::evaluate_argmax_rows,
                      {blocks, dim3(argmax_rows::kThreads), 0}, argmax, keys, bias, activation,
                      values);
}

void sum_argmax_products(const ArgmaxRows& argmax, const PooledGradient& gradient, float factor,
                         float* means, float* products, const ChannelMomentGradient& then) {
  const dim3 blocks(ceil_div(argmax.width, argmax_rows::kProductThreads / 32));
  launch_pdl_in_graph("sum_argmax_products", argmax_rows::sum_argmax_products,
                      {blocks, dim3(argmax_rows::kProductThreads), 0}, argmax, gradient, factor,
                      means, products, then);
}

void spread_to_argmax_rows(const ArgmaxRows& argmax, const PooledGradient& gradient,
                           const HalfRows& dx, float* scale, bool overlaps) {
  const dim3 blocks(dx.stride / 8, argmax.clouds);
  launch_pdl_in_graph("spread_to_argmax_rows", argmax_rows::spread_to_argmax_rows,
                      {blocks, dim3(argmax_rows::kScatterThreads), 0}, argmax, gradient, dx, scale,
                      overlaps);
}

}  // namespace cuda
}  // namespace onecu
