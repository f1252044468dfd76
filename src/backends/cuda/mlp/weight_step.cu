// One launch covers the tiles of several layers. A warp sums a patch of 32 x 32 over the batch's
// rows, straight from L1. The block then regroups its patches in shared memory, so that the
// optimiser reads and writes whole runs of a weight's row, each once.
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/patch.cuh"
#include "backends/cuda/mlp/weight_step.h"
#include "backends/cuda/ptx/prefetch.cuh"

namespace onecu {
namespace cuda {
namespace mlp {
namespace weights {

// A block's warps, as patches down and across a tile, and as shares of the batch's rows.
template <int kPatchesDown, int kPatchesAcross>
struct Tiling {
  static constexpr int kAcross = kPatchesAcross;
  static constexpr int kPatches = kPatchesDown * kPatchesAcross;
  static constexpr int kShares = kWarps / kPatches;
  static constexpr int kRows = 32 * kPatchesDown;
  static constexpr int kColumns = 32 * kPatchesAcross;

  ONECU_HOST_DEVICE static int across(const MlpLayerArgs& layer) {
    return (layer.in - 1) / kColumns + 1;
  }
  ONECU_HOST_DEVICE static int tiles(const MlpLayerArgs& layer) {
    return across(layer) * ((layer.out - 1) / kRows + 1);
  }
};
using LargeTiles = Tiling<2, 4>;
using SmallTiles = Tiling<1, 1>;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ void apply(const Descent& descent, const Descent::Rules& rules,
                                      float gradient, float& value, float& first, float& second) {
  if (descent.second != nullptr) {
    rules.adam(value, gradient, first, second);
  } else {
    rules.sgd(value, gradient, first);
  }
}

__device__ __forceinline__ void settle_one(const Descent& descent, const Descent::Rules& rules,
                                           const float* parameter, float* kept_gradient,
                                           float gradient) {
  if (descent.values == nullptr) {
    *kept_gradient = gradient;
    return;
  }
  const int64_t i = parameter - descent.values;
  float value = descent.values[i], first = descent.first[i];
  float second = descent.second != nullptr ? descent.second[i] : 0;
  apply(descent, rules, gradient, value, first, second);
  descent.values[i] = value;
  descent.first[i] = first;
  if (descent.second != nullptr) descent.second[i] = second;
}

// kCount runs of four weights, of which those with a place of -1 do not exist. All loads come
// first.
template <int kCount>
__device__ __forceinline__ void settle_fours(const Descent& descent, const MlpLayerArgs& layer,
                                             const int (&places)[kCount],
                                             const Four (&gradients)[kCount]) {
  const int64_t start = layer.weight - descent.values;
  Four value[kCount], first[kCount], second[kCount] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (places[i] < 0 || descent.values == nullptr) continue;
    value[i] = four_at(descent.values + start + places[i]);
    first[i] = four_at(descent.first + start + places[i]);
    if (descent.second != nullptr) second[i] = four_at(descent.second + start + places[i]);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (places[i] < 0) continue;
    if (descent.values == nullptr) {
      four_at(layer.weight_gradient + places[i]) = gradients[i];
      continue;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      apply(descent, descent.weights, gradients[i].at[j], value[i].at[j], first[i].at[j],
            second[i].at[j]);
    }
    four_at(descent.values + start + places[i]) = value[i];
    four_at(descent.first + start + places[i]) = first[i];
    if (descent.second != nullptr) four_at(descent.second + start + places[i]) = second[i];
  }
}

template <class Tiles>
__device__ __forceinline__ void prefetch_tile(const Descent& descent, const MlpLayerArgs& layer,
                                              int top, int left) {
  const int row = threadIdx.x / Tiles::kAcross, column = left + threadIdx.x % Tiles::kAcross * 32;
  if (descent.values == nullptr || row >= Tiles::kRows || top + row >= layer.out ||
      column >= layer.in)
    return;
  const int64_t i = layer.weight - descent.values + (top + row) * layer.in + column;
  ptx::prefetch_to_l2(descent.values + i);
  ptx::prefetch_to_l2(descent.first + i);
  if (descent.second != nullptr) ptx::prefetch_to_l2(descent.second + i);
}

// A lane's four outputs from top + 4 * Lane::row() serve as its four rows of the patch.
template <bool kSplit>
struct BatchSums {
  Patch<4, kSplit> patch;
  Four biases{};  // This lane's share.

  __device__ __forceinline__ void add(const MlpLayerArgs& layer, int top, int left, int first_row,
                                      int row_step, int rows) {
    constexpr int kSteps = kSplit ? 1 : 2;  // As many as the registers hold.
    const unsigned outputs = padded_width(layer.out), inputs = padded_width(layer.in);
    const float* gradient = layer.gradient + top + 4 * Lane::row();
    const float* input = layer.input + left + Lane::column();
    for (int first = first_row; first < rows; first += kSteps * row_step) {
      Four a[kSteps][4] = {}, b[kSteps][4] = {};
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) {
        const int row = first + i / 4 * row_step + Lane::term() + i % 4;
        if (row >= rows) continue;
        a[i / 4][i % 4] = four_at(gradient + row * outputs);
        b[i / 4][i % 4] = four_at(input + row * inputs);
      }
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int i = 0; i < 16; ++i) biases.at[i % 4] += a[step][i / 4].at[i % 4];
        transpose(a[step]);
        transpose(b[step]);
        patch.add_product(a[step], b[step]);
      }
    }
  }
};
#endif

// It takes the layers from `index` on, and then from the start. If descent.values is null, it
// writes the gradients instead.
template <class Tiles, bool kSplit>
__global__ void __launch_bounds__(kThreads, 2)
    weight_step_kernel(const MlpPassArgs pass, int index, const Descent descent) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kFoursAcross = Tiles::kColumns / 4;
  // The extra four spreads a warp's stores over the banks.
  __shared__ Four sums[Tiles::kShares][Tiles::kRows][kFoursAcross + 1];
  __shared__ float bias_sums[Tiles::kShares][Tiles::kRows];
  int tile = blockIdx.x;
  for (; tile >= Tiles::tiles(pass.layers[index]);
       index = index + 1 < pass.layer_count ? index + 1 : 0) {
    tile -= Tiles::tiles(pass.layers[index]);
  }
  const MlpLayerArgs& layer = pass.layers[index];
  const int top = tile / Tiles::across(layer) * Tiles::kRows;
  const int left = tile % Tiles::across(layer) * Tiles::kColumns;
  prefetch_tile<Tiles>(descent, layer, top, left);
  ptx::wait_for_earlier_kernels();

  const int warp = threadIdx.x / 32, share = warp / Tiles::kPatches;
  const int own_top = warp % Tiles::kPatches / Tiles::kAcross * 32,
            own_left = warp % Tiles::kAcross * 32;
  BatchSums<kSplit> own;
  if (top + own_top < layer.out && left + own_left < layer.in) {
    own.add(layer, top + own_top, left + own_left, share * kPatchTerms,
            Tiles::kShares * kPatchTerms, pass.rows);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = own_top + 4 * Lane::row() + i;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sums[share][row][(own_left + Lane::result_column(half)) / 4] = own.patch.result(i, half);
    }
    float bias = own.biases.at[i];
    bias += __shfl_xor_sync(~0U, bias, 1);
    bias += __shfl_xor_sync(~0U, bias, 2);
    if (own_left == 0 && Lane::term() == 0) bias_sums[share][row] = bias;
  }
  __syncthreads();

  if (layer.in % 4 == 0) {
    constexpr int kFours = Tiles::kRows * kFoursAcross / kThreads;
    constexpr int kAtOnce = kFours < 4 ? kFours : 4;
    const int column = threadIdx.x % kFoursAcross * 4;
#pragma unroll 1
    for (int first = 0; first < kFours; first += kAtOnce) {
      int places[kAtOnce];
      Four gradients[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = ((first + i) * kThreads + threadIdx.x) / kFoursAcross;
        const bool exists = top + row < layer.out && left + column < layer.in;
        places[i] = exists ? (top + row) * layer.in + left + column : -1;
#pragma unroll
        for (int j = 0; j < 4 * Tiles::kShares; ++j)
          gradients[i].at[j % 4] += sums[j / 4][row][column / 4].at[j % 4];
      }
      settle_fours(descent, layer, places, gradients);
    }
  } else {
    const int column = threadIdx.x % Tiles::kColumns;
    for (int row = threadIdx.x / Tiles::kColumns; row < Tiles::kRows;
         row += kThreads / Tiles::kColumns) {
      if (top + row >= layer.out || left + column >= layer.in) break;
      float gradient = 0;
      for (int i = 0; i < Tiles::kShares; ++i) gradient += sums[i][row][column / 4].at[column % 4];
      const int place = (top + row) * layer.in + left + column;
      settle_one(descent, descent.weights, layer.weight + place, layer.weight_gradient + place,
                 gradient);
    }
  }
  const int output = top + threadIdx.x;
  if (left == 0 && threadIdx.x < Tiles::kRows && output < layer.out) {
    float gradient = 0;
    for (int i = 0; i < Tiles::kShares; ++i) gradient += bias_sums[i][threadIdx.x];
    settle_one(descent, descent.biases, layer.bias + output, layer.bias_gradient + output,
               gradient);
  }
#endif
}

template <class Tiles>
int count_tiles(const MlpPassArgs& pass, int first, int count) {
  int tiles = 0;
  for (int i = first; i < first + count; ++i)
    tiles += Tiles::tiles(pass.layers[i % pass.layer_count]);
  return tiles;
}

template <class Tiles>
void launch_tiles(const MlpPassArgs& pass, int first, int count, const Descent& descent) {
  launch("mlp weight step",
         pass.split ? weight_step_kernel<Tiles, true> : weight_step_kernel<Tiles, false>,
         count_tiles<Tiles>(pass, first, count), 0, pass, first, descent);
}

inline void step(const MlpPassArgs& pass, int first, int count, const Descent& descent) {
  const bool fills_card = count_tiles<LargeTiles>(pass, first, count) >= gpu_info().multiprocessors;
  (fills_card ? launch_tiles<LargeTiles> : launch_tiles<SmallTiles>)(pass, first, count, descent);
}

}  // namespace weights

void write_gradients(const MlpPassArgs& pass, int first, int count) {
  weights::step(pass, first, count, Descent{});
}

// The backward pass has just read the second layer, and the next step starts with the first, so
// this order finds and leaves the most in L2.
void descend(const MlpPassArgs& pass, const Descent& descent) {
  weights::step(pass, 1 % pass.layer_count, pass.layer_count, descent);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
