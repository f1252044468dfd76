// One launch covers the tiles of several layers. A warp sums a patch of 32 x 32 over the batch's
// rows. The block then regroups its patches in shared memory, so that the optimiser reads and
// writes whole runs of a weight's row, each once.
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/square.cuh"
#include "backends/cuda/mlp/weight_step.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace weights {

// A block's warps, as patches down and across a tile, and as shares of the batch's rows.
template <int kPatchesDown, int kPatchesAcross>
struct Tiling {
  static constexpr int kDown = kPatchesDown;
  static constexpr int kAcross = kPatchesAcross;
  static constexpr int kPatches = kPatchesDown * kPatchesAcross;
  static constexpr int kShares = kWarps / kPatches;
  static constexpr int kRows = 32 * kPatchesDown;
  static constexpr int kColumns = 32 * kPatchesAcross;
  // A stage has bands of 32 rows of the batch, each with the gradient's squares, then the input's.
  static constexpr int kBands = (kShares + 1) / 2;
  static constexpr int kBandSquares = kPatchesDown + kPatchesAcross;
  static constexpr int kStages = 3;
  static constexpr size_t kSharedBytes =
      kStages * kBands * kBandSquares * kSquareFloats * sizeof(float);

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
  const int array = threadIdx.x / Tiles::kRows;
  const float* data = array == 0 ? descent.values : array == 1 ? descent.first : descent.second;
  if (array > 2 || data == nullptr) return;
  const Matrix matrix{data + (layer.weight - descent.values), layer.out, layer.in};
  matrix.prefetch(top + threadIdx.x % Tiles::kRows, left, Tiles::kColumns);
}

// Each share's sums, in the place of the stages.
template <class Tiles>
struct TileSums {
  Four weights[Tiles::kShares][Tiles::kRows][Tiles::kColumns / 4];
  float biases[Tiles::kShares][Tiles::kRows];

  // The swizzle spreads a warp's stores over the banks.
  __device__ Four& at(int share, int row, int column) {
    return weights[share][row][(column ^ (row & 16)) / 4];
  }
};

template <class Tiles, bool kSplit>
__device__ __forceinline__ void sum_over_batch(const MlpLayerArgs& layer, int rows, int top,
                                               int left, TileSums<Tiles>& sums) {
  static_assert(sizeof(sums) <= Tiles::kSharedBytes, "the sums must fit where the stages were");
  constexpr int kStageRows = Tiles::kBands * kSide;
  const int warp = threadIdx.x / 32, share = warp / Tiles::kPatches;
  const int down = warp % Tiles::kPatches / Tiles::kAcross, across = warp % Tiles::kAcross;
  const int square = warp % Tiles::kBandSquares;
  const bool copies_gradient = square < Tiles::kDown;
  const Matrix copied{copies_gradient ? layer.gradient : layer.input, rows,
                      padded_width(copies_gradient ? layer.out : layer.in)};
  const int column =
      copies_gradient ? top + square * kSide : left + (square - Tiles::kDown) * kSide;
  const bool idle = top + down * kSide >= layer.out || left + across * kSide >= layer.in;
  const bool sums_biases = left == 0 && across == 0;

  Patch<4, kSplit> patch;
  float biases[4] = {};
  for_each_stage<Tiles::kStages, Tiles::kBands * Tiles::kBandSquares>(
      {sums.weights[0][0][0].at}, (rows - 1) / kStageRows + 1,
      [&](Square to, int stage) {
        to.stage(copied, stage * kStageRows + warp / Tiles::kBandSquares * kSide, column);
      },
      [&](Square squares, int /*stage*/) {
        if (idle) return;
        const Square band = squares + share / 2 * Tiles::kBandSquares;
        const Square gradients = band + down, inputs = band + Tiles::kDown + across;
#pragma unroll
        for (int step = 0; step < 2 * Tiles::kBands / Tiles::kShares; ++step) {
          const int term = (step + share % 2) * kPatchTerms;
          Four a[4], b[4];
          gradients.read<Terms::kDownColumns>(term, a);
          inputs.read<Terms::kDownColumns>(term, b);
          if (sums_biases) {
#pragma unroll
            for (int i = 0; i < 16; ++i) biases[i % 4] += a[i % 4].at[i / 4];
          }
          patch.add_product(a, b);
        }
      });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = down * kSide + Lane::line() + i;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      sums.at(share, row, across * kSide + Lane::result_column(half)) = patch.result(i, half);
    if (!sums_biases) continue;
    biases[i] += __shfl_xor_sync(~0U, biases[i], 1);
    biases[i] += __shfl_xor_sync(~0U, biases[i], 2);
    if (Lane::term() == 0) sums.biases[share][row] = biases[i];
  }
  __syncthreads();
}
#endif

// It takes the layers from `index` on, and then from the start. If descent.values is null, it
// writes the gradients instead.
template <class Tiles, bool kSplit>
__global__ void __launch_bounds__(kThreads, 2)
    weight_step_kernel(const MlpPassArgs pass, int index, const Descent descent) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kFoursAcross = Tiles::kColumns / 4;
  extern __shared__ Four buffers[];
  auto& sums = *reinterpret_cast<TileSums<Tiles>*>(buffers);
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
  sum_over_batch<Tiles, kSplit>(layer, pass.rows, top, left, sums);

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
          gradients[i].at[j % 4] += sums.at(j / 4, row, column).at[j % 4];
      }
      settle_fours(descent, layer, places, gradients);
    }
  } else {
    const int column = threadIdx.x % Tiles::kColumns;
    for (int row = threadIdx.x / Tiles::kColumns; row < Tiles::kRows;
         row += kThreads / Tiles::kColumns) {
      if (top + row >= layer.out || left + column >= layer.in) break;
      float gradient = 0;
      for (int i = 0; i < Tiles::kShares; ++i) gradient += sums.at(i, row, column).at[column % 4];
      const int place = (top + row) * layer.in + left + column;
      settle_one(descent, descent.weights, layer.weight + place, layer.weight_gradient + place,
                 gradient);
    }
  }
  const int output = top + threadIdx.x;
  if (left == 0 && threadIdx.x < Tiles::kRows && output < layer.out) {
    float gradient = 0;
    for (int i = 0; i < Tiles::kShares; ++i) gradient += sums.biases[i][threadIdx.x];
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
         count_tiles<Tiles>(pass, first, count), Tiles::kSharedBytes, pass, first, descent);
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
