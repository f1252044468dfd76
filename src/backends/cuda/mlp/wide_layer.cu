// A block multiplies a tile of 128 x 128, as 2 x 4 warps, through three stages of 32 terms in
// shared memory. A small batch has too few tiles to fill the card, so the terms are cut into slices
// too. A second kernel adds the slices in order, and meanwhile the next product's blocks are
// already fetching their weights into L2.
#include <algorithm>

#include "backends/cuda/mlp/directions.cuh"
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/wide_layer.h"
#include "backends/cuda/ptx/prefetch.cuh"
#include "backends/cuda/ptx/staged_copy.cuh"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace wide {

constexpr int kTile = 128;
constexpr int kStageTerms = 32;
constexpr int kStages = 3;
constexpr int kOperandFloats = kTile * kStageTerms;
constexpr size_t kSharedBytes = kStages * 2 * kOperandFloats * sizeof(float);
constexpr int kMostSlices = 16;
static_assert(kSharedBytes <= kMostSharedBytes, "the stages must fit");

struct Slices {
  int count;
  int terms;    // In each.
  float* sums;  // [count, rows, padded_width(columns)]
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// How a stage's operands lie in shared memory. Each swizzle spreads over all banks the eight lanes
// that read together.
struct SourceLayout {
  static constexpr int kColumns = kStageTerms;
  __device__ static int place(int row, int column) {
    return row * kColumns + (column ^ row % 2 * 16);
  }
};

template <bool kTermsAlongRows>
struct WeightLayout {
  static constexpr int kColumns = kTermsAlongRows ? kStageTerms : kTile;
  __device__ static int place(int row, int column) {
    return row * kColumns + (column ^ (row & (kTermsAlongRows ? 16 : 12)));
  }
};

struct Matrix {
  const float* data;
  int rows, columns;

  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  // The element's address, or if there is none, any valid one.
  __device__ const float* near(int row, int column) const {
    return data + (has(row, column) ? static_cast<unsigned>(row * columns + column) : 0U);
  }
};

template <class Layout>
__device__ __forceinline__ void stage(float* to, const Matrix& from, int top, int left) {
  constexpr int kFours = Layout::kColumns / 4;
  if (from.columns % 4 == 0) {
    const int column = threadIdx.x % kFours * 4;
#pragma unroll
    for (int i = 0; i < kOperandFloats / 4 / kThreads; ++i) {
      const int row = threadIdx.x / kFours + i * (kThreads / kFours);
      ptx::stage_four(to + Layout::place(row, column), from.near(top + row, left + column),
                      from.has(top + row, left + column));
    }
    return;
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < kOperandFloats; i += kThreads) {
    const int row = i / Layout::kColumns, column = i % Layout::kColumns;
    ptx::stage_one(to + Layout::place(row, column), from.near(top + row, left + column),
                   from.has(top + row, left + column));
  }
}

__device__ __forceinline__ void prefetch(const Matrix& matrix, int top, int left, int rows,
                                         int columns) {
  const int lines = columns / 32;
  for (int i = threadIdx.x; i < rows * lines; i += kThreads) {
    const int row = top + i / lines, column = left + i % lines * 32;
    if (matrix.has(row, column)) ptx::prefetch_to_l2(matrix.near(row, column));
  }
}
#endif

template <class Direction, bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    product_kernel(const MlpLayerArgs layer, int rows, Slices slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr bool kAlong = Direction::kTermsAlongRows;
  using Layout = WeightLayout<kAlong>;
  extern __shared__ Four buffers[];
  const Matrix source{Direction::source(layer), rows, padded_width(Direction::terms(layer))};
  const Matrix weight{layer.weight, layer.out, layer.in};
  const int top = blockIdx.x * kTile, left = blockIdx.y * kTile;
  const int first_term = blockIdx.z * slices.terms;
  const int stages = min(slices.terms, source.columns - first_term) / kStageTerms;
  if (top == 0) {
    kAlong ? prefetch(weight, left, first_term, kTile, slices.terms)
           : prefetch(weight, first_term, left, slices.terms, kTile);
  }
  ptx::wait_for_earlier_kernels();

  const auto buffer = [&](int index) {
    return buffers[0].at + index % kStages * 2 * kOperandFloats;
  };
  const auto start = [&](int index) {
    if (index < stages) {
      const int term = first_term + index * kStageTerms;
      stage<SourceLayout>(buffer(index), source, top, term);
      stage<Layout>(buffer(index) + kOperandFloats, weight, kAlong ? left : term,
                    kAlong ? term : left);
    }
    ptx::close_stage();
  };
  for (int index = 0; index < kStages - 1; ++index) start(index);

  const int warp = threadIdx.x / 32;
  const int own_top = warp % 2 * 64, own_left = warp / 2 * kPatchColumns;
  const int columns = padded_width(Direction::columns(layer));
  const bool idle = top + own_top >= rows || left + own_left >= columns;
  Patch<8, kSplit> patch;
  for (int index = 0; index < stages; ++index) {
    ptx::wait_for_stages<kStages - 2>();
    __syncthreads();
    start(index + kStages - 1);
    if (idle) continue;
    const float* staged = buffer(index);
#pragma unroll
    for (int step = 0; step < kStageTerms; step += kPatchTerms) {
      const int term = step + Lane::term(), column = own_left + Lane::column();
      Four a[8], b[4];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        a[i] = four_at(staged + SourceLayout::place(own_top + Lane::row(), term) +
                       8 * i * kStageTerms);
      }
      const int place = kAlong ? Layout::place(column, term) : Layout::place(term, column);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        b[j] = four_at(staged + kOperandFloats + place + j * Layout::kColumns);
      if (!kAlong) transpose(b);
      patch.add_product(a, b);
    }
  }
  if (idle) return;
  float* sums = slices.sums + int64_t{blockIdx.z} * rows * columns + left + own_left;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int64_t row = top + own_top + Lane::row() + i / 2 * 8;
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
  const int slice_terms = round_up(ceil_div(terms, wanted), kStageTerms);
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
