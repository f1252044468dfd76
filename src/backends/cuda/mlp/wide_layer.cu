// A block multiplies a tile of 128 x 128, as 2 x 4 warps, through three stages of 32 terms in
// shared memory. A small batch has too few tiles to fill the card, so the terms are cut into slices
// too. A second kernel adds the slices in order.
#include <algorithm>

#include "backends/cuda/mlp/directions.cuh"
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/wide_layer.h"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace wide {

constexpr int kTile = 128;
constexpr int kTileSquares = kTile / kSide;
constexpr int kStages = 3;
constexpr size_t kSharedBytes = kStages * 2 * kTileSquares * kSquareFloats * sizeof(float);
constexpr int kMostSlices = 16;
static_assert(kSharedBytes <= 99 * 1024, "every card from Ampere on must hold the stages");

struct Slices {
  int count;
  int terms;    // In each.
  float* sums;  // [count, rows, padded_width(columns)]
};

template <class Direction, bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    product_kernel(const MlpLayerArgs layer, int rows, Slices slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr bool kAlong = Direction::kTerms == Terms::kAlongRows;
  extern __shared__ Four buffers[];
  const Matrix source{Direction::source(layer), rows, padded_width(Direction::terms(layer))};
  const Matrix weight{layer.weight, layer.out, layer.in};
  const int top = blockIdx.x * kTile, left = blockIdx.y * kTile;
  const int first_term = blockIdx.z * slices.terms;

  const int warp = threadIdx.x / 32;
  const int own_top = warp % 2 * 2 * kSide, own_left = warp / 2 * kSide;
  const int columns = padded_width(Direction::columns(layer));
  const bool idle = top + own_top >= rows || left + own_left >= columns;
  const bool copies_source = warp < kTileSquares;
  const Matrix copied = copies_source ? source : weight;
  const int line = (copies_source ? top : left) + warp % kTileSquares * kSide;
  Patch<8, kSplit> patch;
  ptx::wait_for_earlier_kernels();
  for_each_stage<kStages, 2 * kTileSquares>(
      {buffers[0].at}, min(slices.terms, source.columns - first_term) / kSide,
      [&](Square square, int stage) {
        const int term = first_term + stage * kSide;
        const bool along = kAlong || copies_source;
        square.stage(copied, along ? line : term, along ? term : line);
      },
      [&](Square squares, int /*stage*/) {
        if (idle) return;
#pragma unroll
        for (int term = 0; term < kSide; term += kPatchTerms) {
          Four a[8], b[4];
          (squares + own_top / kSide).read<Terms::kAlongRows>(term, a);
          (squares + own_top / kSide + 1).read<Terms::kAlongRows>(term, a + 4);
          (squares + kTileSquares + own_left / kSide).read<Direction::kTerms>(term, b);
          patch.add_product(a, b);
        }
      });
  if (idle) return;
  float* sums = slices.sums + int64_t{blockIdx.z} * rows * columns + left + own_left;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int64_t row = top + own_top + i / 8 * kSide + Lane::line() + i / 2 % 4;
    if (row < rows)
      four_at(sums + row * columns + Lane::result_column(i % 2)) = patch.result(i / 2, i % 2);
  }
#endif
}

// In these two, a thread has four columns of one row.
template <class Direction>
__global__ void __launch_bounds__(kThreads)
    finish_kernel(const MlpPassArgs pass, int index, Slices slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned fours = padded_width(Direction::columns(pass.layers[index])) / 4;
  const unsigned own = blockIdx.x * kThreads + threadIdx.x;
  const int row = own / fours, column = own % fours * 4;
  ptx::wait_for_earlier_kernels();
  if (row >= pass.rows) return;
  Four parts[kMostSlices] = {};
#pragma unroll
  for (int i = 0; i < kMostSlices; ++i) {
    if (i < slices.count)
      parts[i] = four_at(slices.sums + (int64_t{i} * pass.rows * fours + own) * 4);
  }
  const auto fetched = Direction::fetch(pass, index, row, column);
#pragma unroll
  for (int i = 4; i < 4 * kMostSlices; ++i) parts[0].at[i % 4] += parts[i / 4].at[i % 4];
  Direction::finish(pass, index, row, column, parts[0], fetched);
#endif
}

__global__ void __launch_bounds__(kThreads) input_kernel(const MlpPassArgs pass) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const unsigned fours = padded_width(pass.layers[0].in) / 4;
  const unsigned own = blockIdx.x * kThreads + threadIdx.x;
  ptx::wait_for_earlier_kernels();
  if (own / fours < pass.rows) take_input(pass, own / fours, own % fours * 4);
#endif
}

inline unsigned blocks_for(int rows, int columns) {
  return ceil_div(int64_t{rows} * padded_width(columns) / 4, kThreads);
}

template <class Direction>
void cross(const MlpPassArgs& pass, int index, int terms, int columns) {
  const dim3 tiles(ceil_div(pass.rows, kTile), ceil_div(columns, kTile));
  const int64_t room = gpu_info().multiprocessors / (tiles.x * tiles.y);
  const int64_t wanted = std::max<int64_t>(std::min(room, int64_t{kMostSlices}), 1);
  const int slice_terms = round_up(ceil_div(terms, wanted), kSide);
  const int count = ceil_div(terms, slice_terms);
  const Tensor sums({count, pass.rows, padded_width(columns)}, Device::kCuda);
  const Slices slices{count, slice_terms, sums.data()};
  launch("mlp product",
         pass.split ? product_kernel<Direction, true> : product_kernel<Direction, false>,
         dim3(tiles.x, tiles.y, count), kSharedBytes, pass.layers[index], pass.rows, slices);
  launch("mlp finish", finish_kernel<Direction>, blocks_for(pass.rows, columns), 0, pass, index,
         slices);
}

}  // namespace wide

void wide_forward(const MlpPassArgs& pass) {
  launch("mlp input", wide::input_kernel, wide::blocks_for(pass.rows, pass.layers[0].in), 0, pass);
  for (int i = 0; i < pass.layer_count; ++i) {
    wide::cross<Forward>(pass, i, pass.layers[i].in, pass.layers[i].out);
  }
}

void wide_backward(const MlpPassArgs& pass, int index) {
  wide::cross<Backward>(pass, index, pass.layers[index].out, pass.layers[index].in);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
