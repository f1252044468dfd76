// The implicit product when the depth is small. A thread keeps the whole depth of its columns in
// registers, and takes 64 rows past them, one at a time, from shared memory. Each sum is stored as
// soon as it is made, so that arithmetic hides behind the stream of stores.
#include "backends/cuda/gemm/implicit_gemm_shallow.h"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/word_copies.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace window_shallow {

constexpr int kThreads = 128;
constexpr int kRows = 64;
constexpr int kColumnsPerThread = 4;
constexpr int kColumns = kThreads * kColumnsPerThread;

template <int kDepth>
__global__ void __launch_bounds__(kThreads, 3) product(const ImplicitGemmArgs args) {
  static_assert(kDepth % 4 == 0 && kDepth <= 32, "a lane gathers a depth, and rows go as float4");
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) float dense[kRows][kDepth];
  __shared__ float biases[kRows];
  __shared__ WindowPlace places[kDepth];
  const unsigned tiles_down = (args.rows - 1) / kRows + 1;
  const int top = blockIdx.x % tiles_down * kRows;
  const int rows = min(args.rows - top, kRows);
  const int lane = threadIdx.x % 32;
  const int left = blockIdx.x / tiles_down * kColumns + (threadIdx.x - lane) * kColumnsPerThread;

  if (lane < kDepth) {
    const PlaneIndex index = args.depth.split(lane);
    const float* first = args.dense.data + args.dense.along.offset(index);
#pragma unroll
    for (int i = 0; i < kRows; i += kThreads / 32) {
      const int row = i + threadIdx.x / 32;
      const bool inside = row < rows && lane < args.depth.count;
      dense[row][lane] = inside ? __ldg(first + (top + row) * args.dense.row_step) : 0.0F;
    }
    if (threadIdx.x == lane) places[lane] = args.window.of_depth(index);
  }
  if (threadIdx.x < rows) biases[threadIdx.x] = args.bias ? args.bias[top + threadIdx.x] : 0.0F;
  __syncthreads();

  // Columns past the end repeat the last one, and store its results again.
  float window[kColumnsPerThread][kDepth];
  float* results[kColumnsPerThread];
#pragma unroll
  for (int j = 0; j < kColumnsPerThread; ++j) {
    const int column = min(left + 32 * j + lane, args.columns.count - 1);
    const WindowPlace corner = args.window.of_column(args.columns.split(column));
    results[j] = ptx::held(args.result(0, column) + top * args.out.row_step);
    const float* source = ptx::held(args.window.data + corner.offset);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const bool inside = (k < args.depth.count) & args.window.holds(places[k], corner);
      window[j][k] = inside ? __ldg(source + places[k].offset) : 0.0F;
    }
  }

  const float least = args.activation == Activation::kRelu ? 0.0F : -INFINITY;
#pragma unroll 2
  for (int row = 0; row < rows; ++row) {
    float sums[kColumnsPerThread];
#pragma unroll
    for (int j = 0; j < kColumnsPerThread; ++j) sums[j] = biases[row];
#pragma unroll
    for (int k = 0; k < kDepth; k += 4) {
      const float4 run = *reinterpret_cast<const float4*>(&dense[row][k]);
#pragma unroll
      for (int j = 0; j < kColumnsPerThread; ++j) {
        sums[j] += run.x * window[j][k];
        sums[j] += run.y * window[j][k + 1];
        sums[j] += run.z * window[j][k + 2];
        sums[j] += run.w * window[j][k + 3];
      }
    }
#pragma unroll
    for (int j = 0; j < kColumnsPerThread; ++j) {
      __stcs(results[j] + row * args.out.row_step, sums[j] < least ? least : sums[j]);
    }
  }
}

}  // namespace window_shallow

void implicit_gemm_shallow(const ImplicitGemmArgs& args) {
  using window_shallow::product;
  const auto blocks = static_cast<unsigned>(ceil_div(args.rows, window_shallow::kRows) *
                                            ceil_div(args.columns.count, window_shallow::kColumns));
  launch_chained("implicit_gemm_shallow",
                 args.depth.count <= 12 ? product<12> : product<kMostShallowDepth>,
                 {blocks, dim3(window_shallow::kThreads), 0}, args);
}

}  // namespace cuda
}  // namespace onecu
