// One launch covers the tiles of several layers. A block computes one tile of a weight's gradient
// on the shared multistage pipeline, with k running over the batch's rows. It then regroups the
// tile in shared memory, so that the optimiser reads and writes whole runs of a weight's row, each
// once.
#include "backends/cuda/mlp_step/apply_update.cuh"
#include "backends/cuda/mlp_step/block_tile.cuh"
#include "backends/cuda/mlp_step/weight_step.h"
#include "backends/cuda/ptx/prefetch.cuh"

namespace onecu {
namespace cuda {
namespace mlp {
namespace weights {

// In both kinds of tile, a stage has bands of 32 rows of the batch: the gradient's squares, then
// the input's. Two blocks fit an SM, so that one's product hides the other's wait for memory.
constexpr size_t kSharedBytes = 3 * kStageBytes;

// For large layers. kLong is for a long batch, whose promoted accumulators leave room for one
// block.
template <bool kSplit, bool kLong>
struct LargeTiles {
  static constexpr int kSize = kTile, kShares = 1, kStages = 2, kBlocks = kLong ? 1 : 2;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  PromotedAccumulators<BlockTile<KAxis::kDownColumns, KAxis::kDownColumns, kSplit, kLong>, kLong>
      sum;

  __device__ __forceinline__ void add(Square squares) {
    sum.recent.add_stage(squares, dynamic_shared_memory() + kStages * kWarps * kSquareFloats);
  }
  __device__ __forceinline__ void store(SharedAccumulators<kSize> accumulators) {
    sum.total().store(accumulators);
  }
#endif
};

// For small layers. Each warp has a share of the batch's rows, and its own accumulators for the
// whole tile.
template <bool kSplit>
struct SmallTiles {
  static constexpr int kSize = kSide, kShares = kWarps, kStages = 3, kBlocks = 2;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  PromotedAccumulators<WarpTile<4, kSplit>, kSplit> sum;
  LineReader<KAxis::kDownColumns> reader;

  __device__ __forceinline__ void add(Square squares) {
    const int warp = threadIdx.x / 32, k = warp % 2 * kStepK;
    Float4 gradients[4], inputs[4];
    reader.read(squares + warp / 2 * 2, k, gradients);
    reader.read(squares + warp / 2 * 2 + 1, k, inputs);
    sum.recent.add_product(gradients, inputs);
  }
  __device__ __forceinline__ void store(SharedAccumulators<kSize> accumulators) {
    sum.total().store(accumulators, threadIdx.x / 32 * kSize, 0);
  }
#endif
};

ONECU_HOST_DEVICE inline int tiles_in(const MlpLayerArgs& layer, int size) {
  return ((layer.in - 1) / size + 1) * ((layer.out - 1) / size + 1);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Memory would be idle while the blocks multiply, so each stage asks for 32 rows of the weights.
__device__ __forceinline__ void prefetch_band(const MlpLayerArgs& layer, int top, int left) {
  const int lane = threadIdx.x % 32;
  const int row = top + threadIdx.x / 32 * 4 + lane % 4, column = left + lane / 4 * kSide;
  if (lane < 16 && row < layer.out && column < layer.in)
    ptx::prefetch_to_l2(layer.weight + (row * layer.in + column));
}

// Returns this thread's share of the gradient of bias top + threadIdx.x % kSize.
template <class Tiles>
__device__ __forceinline__ float sum_over_batch(const MlpLayerArgs& layer, int rows, int top,
                                                int left) {
  constexpr int kSize = Tiles::kSize, kAcross = kSize / kSide;
  constexpr int kStageRows = kWarps / (2 * kAcross) * kSide;
  const int warp = threadIdx.x / 32;
  const bool copies_gradient = warp / kAcross % 2 == 0;
  const Matrix copied{copies_gradient ? layer.gradient : layer.input, rows,
                      padded_width(copies_gradient ? layer.out : layer.in)};
  const int row = warp / (2 * kAcross) * kSide;
  const int column = (copies_gradient ? top : left) + warp % kAcross * kSide;
  Tiles tile;
  float bias = 0;
  for_each_k_tile<Tiles::kStages>(
      {dynamic_shared_memory()}, (rows - 1) / kStageRows + 1,
      [&](Square square, int stage) { square.stage(copied, stage * kStageRows + row, column); },
      [&](Square squares, int stage) {
        if (kSize == kTile && stage < kAcross) prefetch_band(layer, top + stage * kSide, left);
        tile.add(squares);
        tile.sum.end_stage(stage);
        if (left > 0) return;
        const Square gradients = squares + warp / (2 * kAcross) * 2 * kAcross + warp % kAcross;
        const int first = warp / kAcross % 2 * kStepK;
        float part = 0;
#pragma unroll
        for (int i = 0; i < kStepK; ++i)
          part += gradients.at<float>(Square::byte_of(first + i, threadIdx.x % 32));
        bias += part;
      });
  __syncthreads();
  tile.store({dynamic_shared_memory()});
  return bias;
}

// A thread takes kWidth columns of several rows.
template <class Tiles, UpdateKind kUpdate, int kWidth>
__device__ __forceinline__ void update_weight_tile(const OptimizerStep& optimizer,
                                                   const MlpLayerArgs& layer, int top, int left) {
  constexpr int kSize = Tiles::kSize, kRowStep = kWidth * kThreads / kSize;
  constexpr int kFitting = kUpdate == UpdateKind::kAdam ? 4 : 8;  // In the registers.
  constexpr int kAtOnce = kSize / kRowStep < kFitting ? kSize / kRowStep : kFitting;
  const SharedAccumulators<kSize> accumulators{dynamic_shared_memory()};
  const ParameterView weight(optimizer, optimizer.weights, layer.weight, layer.weight_gradient);
  const int column = threadIdx.x * kWidth % kSize, rows = min(kSize, layer.out - top);
  if (left + column >= layer.in) return;
  const auto place = [&](int row) { return (top + min(row, rows - 1)) * layer.in + left + column; };
#pragma unroll 1
  for (int first = threadIdx.x * kWidth / kSize; first < rows; first += kAtOnce * kRowStep) {
    OptimizerState<kUpdate, kWidth> state[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) state[i].load(weight, place(first + i * kRowStep));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int row = first + i * kRowStep;
      typename OptimizerState<kUpdate, kWidth>::Run gradient{};
#pragma unroll
      for (int j = 0; j < kWidth * Tiles::kShares; ++j) {
        gradient.at[j % kWidth] +=
            accumulators.at(j / kWidth * kSize + row, column).at[kWidth == 4 ? j % 4 : column % 4];
      }
      state[i].apply_update(weight, place(row), gradient, row < rows);
    }
  }
}

template <class Tiles, UpdateKind kUpdate>
__device__ __forceinline__ void update_tile(const OptimizerStep& optimizer,
                                            const MlpLayerArgs& layer, int top, int left,
                                            const float* bias_shares) {
  const int output = top + threadIdx.x;
  const bool has_bias = left == 0 && threadIdx.x < Tiles::kSize && output < layer.out;
  const ParameterView bias(optimizer, optimizer.biases, layer.bias, layer.bias_gradient);
  OptimizerState<kUpdate, 1> state;
  if (has_bias) state.load(bias, output);
  layer.in % 4 == 0 ? update_weight_tile<Tiles, kUpdate, 4>(optimizer, layer, top, left)
                    : update_weight_tile<Tiles, kUpdate, 1>(optimizer, layer, top, left);
  if (!has_bias) return;
  float gradient = 0;
  for (int i = threadIdx.x; i < kThreads; i += Tiles::kSize) gradient += bias_shares[i];
  state.apply_update(bias, output, {{gradient}}, true);
}
#endif

// It takes the layers from `index` on, and then from the start. If optimizer.values is null, it
// writes the gradients.
template <class Tiles>
__global__ void __launch_bounds__(kThreads, Tiles::kBlocks)
    weight_step_kernel(const MlpPassArgs pass, int index, const OptimizerStep optimizer) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kSize = Tiles::kSize;
  int tile = blockIdx.x;
  while (tile >= tiles_in(pass.layers[index], kSize)) {
    tile -= tiles_in(pass.layers[index], kSize);
    index = index + 1 < pass.layer_count ? index + 1 : 0;
  }
  const MlpLayerArgs& layer = pass.layers[index];
  const int across = (layer.in - 1) / kSize + 1;
  const int top = tile / across * kSize, left = tile % across * kSize;
  ptx::wait_for_earlier_kernels();
  float* const biases = dynamic_shared_memory() + Tiles::kShares * kSize * kSize;
  biases[threadIdx.x] = sum_over_batch<Tiles>(layer, pass.rows, top, left);
  __syncthreads();
  if (optimizer.values == nullptr) {
    update_tile<Tiles, UpdateKind::kWriteGradient>(optimizer, layer, top, left, biases);
  } else if (optimizer.second == nullptr) {
    update_tile<Tiles, UpdateKind::kSgd>(optimizer, layer, top, left, biases);
  } else {
    update_tile<Tiles, UpdateKind::kAdam>(optimizer, layer, top, left, biases);
  }
#endif
}

inline void step(const MlpPassArgs& pass, int first, int count, const OptimizerStep& optimizer) {
  constexpr int kLongBatch = 256;
  const auto tiles = [&](int size) {
    int total = 0;
    for (int i = first; i < first + count; ++i)
      total += tiles_in(pass.layers[i % pass.layer_count], size);
    return total;
  };
  const bool large = 3 * tiles(kTile) >= gpu_info().multiprocessors;
  const auto small_kernel =
      pass.split ? weight_step_kernel<SmallTiles<true>> : weight_step_kernel<SmallTiles<false>>;
  const auto large_kernel = !pass.split              ? weight_step_kernel<LargeTiles<false, false>>
                            : pass.rows > kLongBatch ? weight_step_kernel<LargeTiles<true, true>>
                                                     : weight_step_kernel<LargeTiles<true, false>>;
  launch("mlp weight step", large ? large_kernel : small_kernel, tiles(large ? kTile : kSide),
         kSharedBytes, pass, first, optimizer);
}

}  // namespace weights

void write_gradients(const MlpPassArgs& pass, int first, int count) {
  weights::step(pass, first, count, OptimizerStep{});
}

// The backward pass has just read the second layer, and the next step starts with the first, so
// this order finds and leaves the most in L2.
void update_weights(const MlpPassArgs& pass, const OptimizerStep& optimizer) {
  weights::step(pass, 1 % pass.layer_count, pass.layer_count, optimizer);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
