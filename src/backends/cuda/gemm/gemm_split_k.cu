// fp32 matrix product for a small result with long sums, such as a training batch through a head.
// A block owns 16 x 16 results. Each of its 32 teams of 16 threads takes every 32nd k, with 4 x 4
// sums to a thread, and the teams' sums are added in a fixed order. On Hopper, a cluster of blocks
// shares the k of one square, when that is what fills the card.
#include "backends/cuda/gemm/gemm_split_k.h"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/cluster.cuh"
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
constexpr int kMostShares = 8;

// 16 rows of a, or columns of b, on their way from memory to shared memory. Neighbouring threads
// follow whichever direction is contiguous in memory, and each holds eight values.
template <bool kAlongK>
class Strip {
 public:
  __device__ Strip(const float* corner, int64_t edge_stride, int64_t k_stride, int64_t edge_left)
      : source_(corner + edge() * edge_stride + k() * k_stride),
        load_stride_(static_cast<int>(kAlongK ? edge_stride : kStepK * k_stride)),
        slice_stride_(kDepth * k_stride),
        edge_left_(static_cast<int>(edge_left) - edge()) {}

  __device__ __forceinline__ void fetch(int k_left) {
    const int by_edge = edge_left_ > 0 ? (kAlongK ? edge_left_ : kLoads) : 0;
    const int by_k = k_left > k() ? (kAlongK ? kLoads : (k_left - k() - 1) / kStepK + 1) : 0;
    const int count = min(by_edge, by_k);
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      fetched_[i] = i < count ? __ldg(source_ + i * load_stride_) : 0.0F;
    source_ += slice_stride_;
  }

  __device__ __forceinline__ void stage(float* shared) const {
    float* own = shared + k() * kStride + edge();
#pragma unroll
    for (int i = 0; i < kLoads; i += kAlongK ? 4 : 1) {
      if (kAlongK) {
        *reinterpret_cast<float4*>(own + i) = {fetched_[i], fetched_[(i + 1) % kLoads],
                                               fetched_[(i + 2) % kLoads],
                                               fetched_[(i + 3) % kLoads]};
      } else {
        own[i * kStepK * kStride] = fetched_[i];
      }
    }
  }

 private:
  static constexpr int kStepK = kThreads / kEdge;

  __device__ static int edge() {
    return kAlongK ? threadIdx.x / kDepth * kLoads : threadIdx.x % kEdge;
  }
  __device__ static int k() { return kAlongK ? threadIdx.x % kDepth : threadIdx.x / kEdge; }

  const float* source_;
  int load_stride_;
  int64_t slice_stride_;
  int edge_left_;
  float fetched_[kLoads];
};

template <bool kAAlongK, bool kBAlongK>
__global__ void __launch_bounds__(kThreads, 1) gemm_split_k(const GemmArgs args, int shares) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) float shared[2 * kDepth * kStride];
  static_assert(kTeams * kEdge * kEdge <= 2 * kDepth * kStride, "it also holds the teams' sums");
  const int top = blockIdx.y * kEdge;
  const int left = blockIdx.x * kEdge;
  const int batch = blockIdx.z / shares;
  const int share = blockIdx.z % shares;
  const int share_depth = (static_cast<int>(args.k) + shares - 1) / shares;
  const int first_k = share * share_depth;
  const int depth = min(static_cast<int>(args.k) - first_k, share_depth);
  const int team = threadIdx.x / 16;
  const int row = threadIdx.x % 16 / 4 * 4;
  const int column = threadIdx.x % 4 * 4;
  Strip<kAAlongK> a(&args.a.at(batch, top, first_k), args.a.row_stride, args.a.column_stride,
                    args.m - top);
  Strip<kBAlongK> b(&args.b.at(batch, first_k, left), args.b.column_stride, args.b.row_stride,
                    args.n - left);

  float sums[16] = {};
  a.fetch(depth);
  b.fetch(depth);
  for (int first = 0; first < depth; first += kDepth) {
    a.stage(shared);
    b.stage(shared + kDepth * kStride);
    __syncthreads();
    a.fetch(depth - first - kDepth);
    b.fetch(depth - first - kDepth);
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
  constexpr int kResults = kEdge * kEdge;
  float total = 0;
  if (threadIdx.x < kResults) {
#pragma unroll
    for (int i = 0; i < kTeams; ++i) total += shared[i * kResults + threadIdx.x];
  }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if (shares > 1) {
    float* own = shared + threadIdx.x;
    if (threadIdx.x < kResults) *own = total;
    ptx::sync_cluster();
#pragma unroll 1
    for (int other = 1; other < (share == 0 && threadIdx.x < kResults ? shares : 0); ++other) {
      total += *ptx::in_block(other, own);
    }
    ptx::sync_cluster();  // A block's shared memory ends with it.
  }
#endif
  const int m = top + threadIdx.x / kEdge;
  const int n = left + threadIdx.x % kEdge;
  if (share == 0 && threadIdx.x < kResults && m < args.m && n < args.n) {
    args.finish(batch, m, n, total);
  }
}

// As many as leave each a whole slice, with an SM for every block.
int shares_for(const GemmArgs& args, int64_t squares) {
  int shares = 1;
  while (launches_like_hopper() && shares < kMostShares && 2 * shares * kDepth <= args.k &&
         2 * shares * squares <= gpu_info().multiprocessors) {
    shares *= 2;
  }
  return shares;
}

}  // namespace split_k

void gemm_split_k(const GemmArgs& args) {
  dim3 blocks(ceil_div(args.n, split_k::kEdge), ceil_div(args.m, split_k::kEdge), args.batches);
  const int shares = split_k::shares_for(args, int64_t{blocks.x} * blocks.y * blocks.z);
  blocks.z *= shares;
  using split_k::gemm_split_k;
  const bool b_along_k = args.b.row_stride == 1;
  const auto kernel = args.a.column_stride == 1
                          ? (b_along_k ? gemm_split_k<true, true> : gemm_split_k<true, false>)
                          : gemm_split_k<false, false>;
  launch_chained("gemm_split_k", kernel,
                 {blocks, dim3(split_k::kThreads), 0, static_cast<unsigned>(shares)}, args, shares);
}

}  // namespace cuda
}  // namespace onecu
