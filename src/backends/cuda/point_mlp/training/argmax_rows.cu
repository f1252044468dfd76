#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/argmax_rows.h"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace argmax_rows {

constexpr int kThreads = 512;

// Eight lanes share one channel of one cloud.
__global__ void evaluate_argmax_rows(const ArgmaxRows argmax, const uint64_t* keys,
                                     const float* bias, Activation activation, float* values) {
  ptx::wait_for_earlier_kernels();
  const int count = argmax.clouds * argmax.width;
  const int wanted = blockIdx.x * (kThreads / 8) + threadIdx.x / 8;
  const int item = min(wanted, count - 1);
  const int channel = item % argmax.width;
  const int row = row_of_key(keys[item]);
  float sum = 0;
#pragma unroll
  for (int column = threadIdx.x % 8 * 8, i = 0; i < kMaxHalfWidth / 64; ++i, column += 64) {
    const int count = argmax.x.width - column;
    float x[8], weight[8], centre[8];
    unpack(count > 0 ? *piece_at(argmax.x, row, column) : uint4{}, x);
    load_eight(argmax.weight + channel * argmax.x.width + column, 1, count, weight);
    load_eight(argmax.centre + column, 1, count, centre);
#pragma unroll
    for (int j = 0; j < 8; ++j) sum += weight[j] * (x[j] - centre[j]);
  }
#pragma unroll
  for (int distance = 1; distance < 8; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (wanted >= count || threadIdx.x % 8 != 0) return;
  values[item] = activate(activation, sum + bias[channel]);
  argmax.rows[item] = row;
  argmax.owners[row] = channel;
}

// A warp owns a channel. Each half-warp takes 16 clouds at a time, and each lane a piece of the
// row.
constexpr int kProductThreads = 128;

__global__ void __launch_bounds__(kProductThreads)
    sum_argmax_products(const ArgmaxRows argmax, const float* dy, float factor, float* products) {
  ptx::wait_for_earlier_kernels();
  const int channel = (blockIdx.x * kProductThreads + threadIdx.x) / 32;
  if (channel >= argmax.width) return;
  const int lane = threadIdx.x % 32;
  const int column = lane % 16 * 8;
  const int count = argmax.x.width - column;
  float centre[8], sums[8] = {};
  load_eight(argmax.centre + column, 1, count, centre);
  for (int first = 0; first < argmax.clouds; first += 32) {
    const int item = min(first + lane, argmax.clouds - 1) * argmax.width + channel;
    const int row = argmax.rows[item];
    const float gradient = first + lane < argmax.clouds ? dy[item] : 0.0F;
    uint4 pieces[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      pieces[i] = *piece_at(argmax.x, __shfl_sync(~0U, row, i, 16), count > 0 ? column : 0);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float weight = __shfl_sync(~0U, gradient, i, 16);
      float x[8];
      unpack(pieces[i], x);
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] += weight * (x[j] - centre[j]);
    }
  }
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const float total = sums[j] + __shfl_xor_sync(~0U, sums[j], 16);
    if (lane < 16 && j < count) products[channel * argmax.x.width + column + j] = factor * total;
  }
}

// A block owns one piece of all the argmax rows of one cloud. One point may be the argmax of
// hundreds of channels. Their terms are added in the slot of the one channel that owns the point,
// as fixed-point integers, whose sum does not depend on the order. Eight lanes share a term, so
// that few of a warp's atomics collide.
constexpr int kScatterThreads = 256;
constexpr int kSlots = 1024;
constexpr int kOwnSlots = kSlots / kScatterThreads;
constexpr float kUnit = 1 << 13;

struct Term {
  int slot;
  float gradient;
};

__global__ void __launch_bounds__(kScatterThreads, 4)
    add_to_argmax_rows(const ArgmaxRows argmax, const float* dy, const HalfRows dx) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) int sums[kSlots][8];
  __shared__ __align__(8) Term terms[kSlots];
  const int column = blockIdx.x * 8;
  const int own_column = min(column + static_cast<int>(threadIdx.x) % 8, dx.width - 1);
  const int32_t* rows = argmax.rows + blockIdx.y * argmax.width;
  const float factor = kUnit * dx.scaled_by();
  for (int first_slot = 0; first_slot < argmax.width; first_slot += kSlots) {
    for (int i = threadIdx.x; i < 2 * kSlots; i += kScatterThreads) {
      reinterpret_cast<int4*>(sums)[i] = int4{};
    }
    int owned_rows[kOwnSlots] = {};  // -1 where the channel is not its row's owner.
    for (int first = 0; first < argmax.width; first += kSlots) {
#pragma unroll
      for (int i = 0, at = threadIdx.x; i < kOwnSlots; ++i, at += kScatterThreads) {
        const int c = min(first + at, argmax.width - 1);
        const int row = __ldg(rows + c);
        const int slot = __ldg(argmax.owners + row) - first_slot;
        const float gradient = factor * __ldg(dy + blockIdx.y * argmax.width + c);
        // Other terms add zero, since a branch would make the weights' loads wait for each other.
        const bool counts = slot >= 0 && slot < kSlots && c == first + at;
        terms[at] = counts ? Term{slot, gradient} : Term{at, 0.0F};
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
          const Term term = terms[at + i * kScatterThreads / 8];
          atomicAdd(&sums[term.slot][threadIdx.x % 8], __float2int_rn(term.gradient * weights[i]));
        }
      }
      __syncthreads();
    }
    uint4 before[kOwnSlots], inputs[kOwnSlots];
#pragma unroll
    for (int i = 0; i < kOwnSlots; ++i) {
      before[i] = owned_rows[i] >= 0 ? *piece_at(dx, owned_rows[i], column) : uint4{};
      inputs[i] = owned_rows[i] >= 0 ? *piece_at(argmax.x, owned_rows[i], column) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kOwnSlots; ++i) {
      if (owned_rows[i] < 0) continue;
      float values[8], gates[8];
      unpack(before[i], values);
      unpack(inputs[i], gates);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float sum = static_cast<float>(sums[threadIdx.x + i * kScatterThreads][j]);
        if (gates[j] > 0) values[j] += sum / kUnit;
      }
      *piece_at(dx, owned_rows[i], column) = pack_for(dx, column, values);
    }
    __syncthreads();
  }
}

}  // namespace argmax_rows

void evaluate_argmax_rows(const ArgmaxRows& argmax, const uint64_t* keys, const float* bias,
                          Activation activation, float* values) {
  const auto blocks = static_cast<unsigned>(
      ceil_div(int64_t{argmax.clouds} * argmax.width, argmax_rows::kThreads / 8));
  launch_pdl_in_graph("evaluate_argmax_rows", argmax_rows::evaluate_argmax_rows,
                      {blocks, dim3(argmax_rows::kThreads), 0}, argmax, keys, bias, activation,
                      values);
}

void sum_argmax_products(const ArgmaxRows& argmax, const float* dy, float factor, float* products) {
  const dim3 blocks(ceil_div(argmax.width, argmax_rows::kProductThreads / 32));
  launch_pdl_in_graph("sum_argmax_products", argmax_rows::sum_argmax_products,
                      {blocks, dim3(argmax_rows::kProductThreads), 0}, argmax, dy, factor,
                      products);
}

void add_to_argmax_rows(const ArgmaxRows& argmax, const float* dy, const HalfRows& dx) {
  const dim3 blocks(ceil_div(dx.width, 8), argmax.clouds);
  launch_pdl_in_graph("add_to_argmax_rows", argmax_rows::add_to_argmax_rows,
                      {blocks, dim3(argmax_rows::kScatterThreads), 0}, argmax, dy, dx);
}

}  // namespace cuda
}  // namespace onecu
