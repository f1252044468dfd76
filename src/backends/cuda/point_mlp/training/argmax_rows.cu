#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/argmax_rows.h"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace winner_rows {

constexpr int kThreads = 512;

// Eight lanes share one channel of one cloud.
__global__ void evaluate_argmax_rows(const ArgmaxRows winners, const uint64_t* keys,
                                     const float* bias, Activation activation, float* values) {
  ptx::wait_for_earlier_kernels();
  const int count = winners.clouds * winners.width;
  const int wanted = blockIdx.x * (kThreads / 8) + threadIdx.x / 8;
  const int item = min(wanted, count - 1);
  const int channel = item % winners.width;
  const int row = winning_row(keys[item]);
  float sum = 0;
#pragma unroll
  for (int column = threadIdx.x % 8 * 8, i = 0; i < kMaxHalfWidth / 64; ++i, column += 64) {
    const int count = winners.x.width - column;
    float x[8], weight[8], centre[8];
    unpack(count > 0 ? *piece_at(winners.x, row, column) : uint4{}, x);
    load_eight(winners.weight + channel * winners.x.width + column, 1, count, weight);
    load_eight(winners.centre + column, 1, count, centre);
#pragma unroll
    for (int j = 0; j < 8; ++j) sum += weight[j] * (x[j] - centre[j]);
  }
#pragma unroll
  for (int distance = 1; distance < 8; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (wanted >= count || threadIdx.x % 8 != 0) return;
  values[item] = activate(activation, sum + bias[channel]);
  winners.rows[item] = row;
  winners.owners[row] = channel;
}

// A warp owns a channel. Its halves take the clouds in turn, with a piece of the row to a lane.
constexpr int kProductThreads = 128;

__global__ void __launch_bounds__(kProductThreads)
    sum_argmax_products(const ArgmaxRows winners, const float* dy, float factor, float* products) {
  ptx::wait_for_earlier_kernels();
  const int channel = (blockIdx.x * kProductThreads + threadIdx.x) / 32;
  if (channel >= winners.width) return;
  const int lane = threadIdx.x % 32;
  const int column = lane % 16 * 8;
  const int count = winners.x.width - column;
  float centre[8], sums[8] = {};
  load_eight(winners.centre + column, 1, count, centre);
  for (int first = 0; first < winners.clouds; first += 32) {
    const int item = min(first + lane, winners.clouds - 1) * winners.width + channel;
    const int row = winners.rows[item];
    const float gradient = first + lane < winners.clouds ? dy[item] : 0.0F;
    uint4 pieces[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      pieces[i] = *piece_at(winners.x, __shfl_sync(~0U, row, i, 16), count > 0 ? column : 0);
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
    if (lane < 16 && j < count) products[channel * winners.x.width + column + j] = factor * total;
  }
}

// A block owns one piece of the winning rows of one cloud. A point may win hundreds of channels;
// their terms meet in its owner's slot, as integers, whose sum does not depend on the order. Eight
// lanes share a term, so that few of a warp's atomics meet.
constexpr int kScatterThreads = 256;
constexpr int kSlots = 1024;
constexpr int kOwnSlots = kSlots / kScatterThreads;
constexpr float kUnit = 1 << 13;

struct Term {
  int slot;
  float gradient;
};

__global__ void __launch_bounds__(kScatterThreads, 4)
    add_to_argmax_rows(const ArgmaxRows winners, const float* dy, const HalfRows dx) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) int sums[kSlots][8];
  __shared__ __align__(8) Term terms[kSlots];
  const int column = blockIdx.x * 8;
  const int own_column = min(column + static_cast<int>(threadIdx.x) % 8, dx.width - 1);
  const int32_t* rows = winners.rows + blockIdx.y * winners.width;
  const float factor = kUnit * dx.scaled_by();
  for (int first_slot = 0; first_slot < winners.width; first_slot += kSlots) {
    for (int i = threadIdx.x; i < 2 * kSlots; i += kScatterThreads) {
      reinterpret_cast<int4*>(sums)[i] = int4{};
    }
    int owned_rows[kOwnSlots] = {};  // -1 where the channel is not its row's owner.
    for (int first = 0; first < winners.width; first += kSlots) {
#pragma unroll
      for (int i = 0, at = threadIdx.x; i < kOwnSlots; ++i, at += kScatterThreads) {
        const int c = min(first + at, winners.width - 1);
        const int row = __ldg(rows + c);
        const int slot = __ldg(winners.owners + row) - first_slot;
        const float gradient = factor * __ldg(dy + blockIdx.y * winners.width + c);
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
          const int c = min(first + at + i * kScatterThreads / 8, winners.width - 1);
          weights[i] = __ldg(winners.weight + c * dx.width + own_column);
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
      inputs[i] = owned_rows[i] >= 0 ? *piece_at(winners.x, owned_rows[i], column) : uint4{};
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

}  // namespace winner_rows

void evaluate_argmax_rows(const ArgmaxRows& winners, const uint64_t* keys, const float* bias,
                          Activation activation, float* values) {
  const auto blocks = static_cast<unsigned>(
      ceil_div(int64_t{winners.clouds} * winners.width, winner_rows::kThreads / 8));
  launch_chained("evaluate_argmax_rows", winner_rows::evaluate_argmax_rows,
                 {blocks, dim3(winner_rows::kThreads), 0}, winners, keys, bias, activation, values);
}

void sum_argmax_products(const ArgmaxRows& winners, const float* dy, float factor,
                         float* products) {
  const dim3 blocks(ceil_div(winners.width, winner_rows::kProductThreads / 32));
  launch_chained("sum_argmax_products", winner_rows::sum_argmax_products,
                 {blocks, dim3(winner_rows::kProductThreads), 0}, winners, dy, factor, products);
}

void add_to_argmax_rows(const ArgmaxRows& winners, const float* dy, const HalfRows& dx) {
  const dim3 blocks(ceil_div(dx.width, 8), winners.clouds);
  launch_chained("add_to_argmax_rows", winner_rows::add_to_argmax_rows,
                 {blocks, dim3(winner_rows::kScatterThreads), 0}, winners, dy, dx);
}

}  // namespace cuda
}  // namespace onecu
