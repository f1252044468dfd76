#include "backends/cuda/chained_launch.cuh"
#include "backends/cuda/half_pieces.cuh"
#include "backends/cuda/point_argmax_wmma.h"
#include "backends/cuda/winner_rows.h"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace winner_rows {

constexpr int kThreads = 512;

// Eight lanes share one channel of one cloud.
__global__ void evaluate_winners(const WinnerRows winners, const uint64_t* keys, const float* bias,
                                 Activation activation, float* values) {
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

struct SumWinnerProduct {
  WinnerRows winners;
  const float* dy;
  float factor;
  float* products;

  __device__ void operator()(int64_t i) const {
    const int channel = static_cast<int>(i) / winners.x.width;
    const int j = static_cast<int>(i) % winners.x.width;
    float sum = 0;
#pragma unroll 16
    for (int cloud = 0; cloud < winners.clouds; ++cloud) {
      const int item = cloud * winners.width + channel;
      const auto* x = reinterpret_cast<const __half*>(piece_at(winners.x, winners.rows[item], 0));
      sum += dy[item] * (__half2float(x[j]) - winners.centre[j]);
    }
    products[i] = factor * sum;
  }
};

// A block owns one piece of the winning rows of one cloud. A point may win hundreds of channels;
// their terms meet in its owner's slot, as integers, whose sum does not depend on the order.
__global__ void add_to_winners(const WinnerRows winners, const float* dy, const HalfRows dx) {
  ptx::wait_for_earlier_kernels();
  constexpr int kSlots = 1024;
  constexpr float kUnit = 1 << 13;
  __shared__ int sums[8][kSlots];
  const int column = blockIdx.x * 8;
  const int32_t* rows = winners.rows + blockIdx.y * winners.width;
  const float factor = kUnit * dx.scaled_by();
  for (int first = 0; first < winners.width; first += kSlots) {
    for (int i = threadIdx.x; i < 8 * kSlots; i += kThreads) sums[i / kSlots][i % kSlots] = 0;
    __syncthreads();
    for (int c = threadIdx.x; c < winners.width; c += kThreads) {
      const int slot = winners.owners[rows[c]] - first;
      const float gradient = factor * dy[blockIdx.y * winners.width + c];
      float weights[8];
      load_eight(winners.weight + c * dx.width + column, 1, dx.width - column, weights);
      if (slot < 0 || slot >= kSlots || gradient == 0) continue;
#pragma unroll
      for (int j = 0; j < 8; ++j) atomicAdd(&sums[j][slot], __float2int_rn(gradient * weights[j]));
    }
    __syncthreads();
    for (int c = first + threadIdx.x; c < min(winners.width, first + kSlots); c += kThreads) {
      if (winners.owners[rows[c]] != c) continue;
      float values[8], gates[8];
      unpack(*piece_at(dx, rows[c], column), values);
      unpack(*piece_at(winners.x, rows[c], column), gates);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (gates[j] > 0) values[j] += static_cast<float>(sums[j][c - first]) / kUnit;
      }
      *piece_at(dx, rows[c], column) = pack_for(dx, column, values);
    }
    __syncthreads();
  }
}

}  // namespace winner_rows

void evaluate_winners(const WinnerRows& winners, const uint64_t* keys, const float* bias,
                      Activation activation, float* values) {
  const auto blocks = static_cast<unsigned>(
      ceil_div(int64_t{winners.clouds} * winners.width, winner_rows::kThreads / 8));
  launch_chained("evaluate_winners", winner_rows::evaluate_winners,
                 {blocks, dim3(winner_rows::kThreads), 0}, winners, keys, bias, activation, values);
}

void sum_winner_products(const WinnerRows& winners, const float* dy, float factor,
                         float* products) {
  for_each(int64_t{winners.width} * winners.x.width,
           winner_rows::SumWinnerProduct{winners, dy, factor, products});
}

void add_to_winners(const WinnerRows& winners, const float* dy, const HalfRows& dx) {
  const dim3 blocks(ceil_div(dx.width, 8), winners.clouds);
  launch_chained("add_to_winners", winner_rows::add_to_winners,
                 {blocks, dim3(winner_rows::kThreads), 0}, winners, dy, dx);
}

}  // namespace cuda
}  // namespace onecu
