// A block multiplies one BlockTile, on the shared multistage pipeline. A small batch has too few
// tiles to fill the card, so k is cut into slices too (split-K). A second kernel adds the slices in
// order, and runs the epilogue.
#include <algorithm>

#include "backends/cuda/mlp_step/block_tile.cuh"
#include "backends/cuda/mlp_step/epilogues.cuh"
#include "backends/cuda/mlp_step/wide_layer.h"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace wide {

constexpr int kStages = 3;
constexpr int kMostSlices = 24;

struct Slices {
  int count;
  int k_extent;         // In each.
  float* accumulators;  // [count, rows, padded_width(columns)]
};

template <class Epilogue, bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    product_kernel(const MlpLayerArgs layer, int rows, Slices slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const Matrix source{Epilogue::source(layer), rows, padded_width(Epilogue::k_extent(layer))};
  const Matrix weight{layer.weight, layer.out, layer.in};
  const int top = blockIdx.x * kTile, left = blockIdx.y * kTile;
  const int first_k = blockIdx.z * slices.k_extent;
  const int warp = threadIdx.x / 32;
  const bool copies_source = warp < kTile / kSide;
  const bool along = copies_source || Epilogue::kWeightAxis == KAxis::kAlongRows;
  const Matrix copied = copies_source ? source : weight;
  const int line = (copies_source ? top : left) + warp * kSide % kTile;
  const Square ring{dynamic_shared_memory()};

  PromotedAccumulators<BlockTile<KAxis::kAlongRows, Epilogue::kWeightAxis, kSplit, true>, kSplit>
      sum;
  // The kernel before this one never writes weights, so their first copies need not wait for it.
  if (copies_source) ptx::wait_for_earlier_kernels();
  for_each_k_tile<kStages>(
      ring, min(slices.k_extent, source.columns - first_k) / kSide,
      [&](Square square, int stage) {
        const int k = first_k + stage * kSide;
        square.stage(copied, along ? line : k, along ? k : line);
      },
      [&](Square squares, int stage) {
        if (stage == 0 && !copies_source) ptx::wait_for_earlier_kernels();
        sum.recent.add_stage(squares, (ring + kStages * kWarps).data);
        sum.end_stage(stage);
      });
  const SharedAccumulators<kTile> accumulators{ring.data};
  __syncthreads();
  sum.total().store(accumulators);
  __syncthreads();

  const int columns = padded_width(Epilogue::columns(layer)), column = threadIdx.x % 32 * 4;
  if (left + column >= columns) return;
  float* const to =
      slices.accumulators + (int64_t{blockIdx.z} * rows + top) * columns + left + column;
#pragma unroll
  for (int i = 0; i < kTile; i += kWarps) {
    if (top + i + warp < rows)
      four_at(to + (i + warp) * columns) = accumulators.at(i + warp, column);
  }
#endif
}

// In these two, a thread has four columns of one row.
template <class Epilogue>
__global__ void __launch_bounds__(kThreads, 2)
    finish_kernel(const MlpPassArgs pass, int index, Slices slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned fours = padded_width(Epilogue::columns(pass.layers[index])) / 4;
  const unsigned own = blockIdx.x * kThreads + threadIdx.x;
  const int row = own / fours, column = own % fours * 4;
  ptx::wait_for_earlier_kernels();
  if (row >= pass.rows) return;
  constexpr int kAtOnce = 8;
  const auto fetched = Epilogue::fetch(pass, index, row, column);
  const float* const own_sums = slices.accumulators + int64_t{own} * 4;
  const int64_t stride = int64_t{pass.rows} * fours * 4;
  Float4 accumulators{};
#pragma unroll 1
  for (int first = 0; first < slices.count; first += kAtOnce) {
    Float4 parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      parts[i] = four_at(own_sums + min(first + i, slices.count - 1) * stride);
#pragma unroll
    for (int i = 0; i < 4 * kAtOnce; ++i)
      accumulators.at[i % 4] += first + i / 4 < slices.count ? parts[i / 4].at[i % 4] : 0.0F;
  }
  Epilogue::finish(pass, index, row, column, accumulators, fetched);
#endif
}

__global__ void __launch_bounds__(kThreads) input_kernel(const MlpPassArgs pass) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned fours = padded_width(pass.layers[0].in) / 4;
  const unsigned own = blockIdx.x * kThreads + threadIdx.x;
  const int row = own / fours, column = own % fours * 4;
  ptx::wait_for_earlier_kernels();
  if (row < pass.rows) keep_input(pass, row, column, input_of(pass, row, column));
#endif
}

inline unsigned blocks_for(int rows, int columns) {
  return ceil_div(int64_t{rows} * padded_width(columns) / 4, kThreads);
}

template <class Epilogue>
void run_layer(const MlpPassArgs& pass, int index, int k_extent, int columns) {
  const dim3 tiles(ceil_div(pass.rows, kTile), ceil_div(columns, kTile));
  const int64_t room = gpu_info().multiprocessors / (tiles.x * tiles.y);
  const int64_t wanted = std::max<int64_t>(std::min(room, int64_t{kMostSlices}), 1);
  const int slice_k = round_up(ceil_div(k_extent, wanted), kSide);
  const int count = ceil_div(k_extent, slice_k);
  const Tensor accumulators({count, pass.rows, padded_width(columns)}, Device::kCuda);
  const Slices slices{count, slice_k, accumulators.data()};
  launch("mlp product",
         pass.split ? product_kernel<Epilogue, true> : product_kernel<Epilogue, false>,
         dim3(tiles.x, tiles.y, count), kStages * kStageBytes + tile_scratch_bytes(),
         pass.layers[index], pass.rows, slices);
  launch("mlp finish", finish_kernel<Epilogue>, blocks_for(pass.rows, columns), 0, pass, index,
         slices);
}

}  // namespace wide

void wide_forward(const MlpPassArgs& pass) {
  launch("mlp input", wide::input_kernel, wide::blocks_for(pass.rows, pass.layers[0].in), 0, pass);
  for (int i = 0; i < pass.layer_count; ++i) {
    wide::run_layer<ForwardEpilogue>(pass, i, pass.layers[i].in, pass.layers[i].out);
  }
}

void wide_backward(const MlpPassArgs& pass, int index) {
  wide::run_layer<BackwardEpilogue>(pass, index, pass.layers[index].out, pass.layers[index].in);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
