// fp32 matrix product for a small result with long sums, such as a training batch through a head.
// A block owns 16 x 16 results. Each of its 32 teams of 16 threads takes every 32nd k, with 4 x 4
// sums to a thread, and the teams' sums are added in a fixed order.
#include "backends/cuda/gemm_split_k.h"
#include "core/cuda_check.h"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace split_k {

constexpr int kEdge = 16;
constexpr int kTeams = 32;
constexpr int kThreads = 16 * kTeams;
constexpr int kDepth = 256;
constexpr int kLoads = kEdge * kDepth / kThreads;
constexpr int kStride = kEdge + 4;

// 16 rows of a, or columns of b, on their way from memory to shared memory.
struct Strip {
  const float* corner;
  int64_t edge_stride, k_stride;
  int edge_left;
  float fetched[kLoads];

  // Neighbouring threads follow whichever direction is contiguous in memory.
  __device__ int edge(int i) const {
    return k_stride == 1 ? (threadIdx.x + i * kThreads) / kDepth : threadIdx.x % kEdge;
  }
  __device__ int k(int i) const {
    return k_stride == 1 ? threadIdx.x % kDepth : (threadIdx.x + i * kThreads) / kEdge;
  }

  __device__ __forceinline__ void fetch(int first_k, int end_k) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool inside = edge(i) < edge_left && first_k + k(i) < end_k;
      fetched[i] = inside ? __ldg(corner + edge(i) * edge_stride + (first_k + k(i)) * k_stride) : 0;
    }
  }

  __device__ __forceinline__ void stage(float* shared) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) shared[k(i) * kStride + edge(i)] = fetched[i];
  }
};

__global__ void __launch_bounds__(kThreads) gemm_split_k(const GemmArgs args) {
  __shared__ __align__(16) float shared[2 * kDepth * kStride];
  static_assert(kTeams * kEdge * kEdge <= 2 * kDepth * kStride, "it also holds the teams' sums");
  const int top = blockIdx.y * kEdge;
  const int left = blockIdx.x * kEdge;
  const int depth = static_cast<int>(args.k);
  const int team = threadIdx.x / 16;
  const int row = threadIdx.x % 16 / 4 * 4;
  const int column = threadIdx.x % 4 * 4;
  Strip a{&args.a.at(blockIdx.z, top, 0),
          args.a.row_stride,
          args.a.column_stride,
          static_cast<int>(args.m) - top,
          {}};
  Strip b{&args.b.at(blockIdx.z, 0, left),
          args.b.column_stride,
          args.b.row_stride,
          static_cast<int>(args.n) - left,
          {}};

  float sums[16] = {};
  a.fetch(0, depth);
  b.fetch(0, depth);
  for (int first = 0; first < depth; first += kDepth) {
    a.stage(shared);
    b.stage(shared + kDepth * kStride);
    __syncthreads();
    a.fetch(first + kDepth, depth);
    b.fetch(first + kDepth, depth);
#pragma unroll
    for (int step = 0; step < kDepth / kTeams; ++step) {
      const float* at_k = shared + (step * kTeams + team) * kStride;
      const float4 x = *reinterpret_cast<const float4*>(at_k + row);
      const float4 y = *reinterpret_cast<const float4*>(at_k + kDepth * kStride + column);
      const float from_a[4] = {x.x, x.y, x.z, x.w};
      const float from_b[4] = {y.x, y.y, y.z, y.w};
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i] += from_a[i / 4] * from_b[i % 4];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    *reinterpret_cast<float4*>(shared + (team * kEdge + row + i) * kEdge + column) = {
        sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  }
  __syncthreads();
  const int m = top + threadIdx.x / kEdge;
  const int n = left + threadIdx.x % kEdge;
  if (threadIdx.x >= kEdge * kEdge || m >= args.m || n >= args.n) return;
  float total = 0;
#pragma unroll
  for (int i = 0; i < kTeams; ++i) total += shared[i * kEdge * kEdge + threadIdx.x];
  args.finish(blockIdx.z, m, n, total);
}

}  // namespace split_k

void gemm_split_k(const GemmArgs& args) {
  const dim3 blocks(ceil_div(args.n, split_k::kEdge), ceil_div(args.m, split_k::kEdge),
                    args.batches);
  split_k::gemm_split_k<<<blocks, split_k::kThreads, 0, current_stream()>>>(args);
  check_launch("gemm_split_k");
}

}  // namespace cuda
}  // namespace onecu
