// The fp32 GEMM for a small result with a long k, such as a training batch through a head. It runs
// the fma mainloop on tiles of 16 x 16, and splits k among 32 teams of 16 threads, whose results
// are added in a fixed order. On Hopper, k is split among the blocks of a cluster too, when that is
// what fills the card.
#include "backends/cuda/gemm/gemm_split_k.h"
#include "backends/cuda/gemm/mainloop_fma.cuh"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/cluster.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace split_k {

constexpr int kEdge = 16;
constexpr int kTeams = 32;
constexpr int kThreads = 16 * kTeams;
constexpr int kTileK = 256;
constexpr int kLoads = kEdge * kTileK / kThreads;
constexpr int kStride = kEdge + 4;
constexpr int kMostSplits = 8;
using Mainloop = FmaMainloop<kEdge, 4, kTileK, kTeams>;
static_assert(Mainloop::kThreads == kThreads, "");

// Loads 16 rows of a, or 16 columns of b. Neighbouring threads
// follow whichever direction is contiguous in memory, and each holds eight values.
template <bool kAlongK>
class SplitKLoader {
 public:
  __device__ SplitKLoader(const float* corner, int64_t edge_stride, int64_t k_stride,
                          int64_t edge_left)
      : source_(corner + edge() * edge_stride + k() * k_stride),
        load_stride_(static_cast<int>(kAlongK ? edge_stride : kStepK * k_stride)),
        k_tile_stride_(kTileK * k_stride),
        edge_left_(static_cast<int>(edge_left) - edge()) {}

  __device__ __forceinline__ void fetch(int k_left) {
    const int by_edge = edge_left_ > 0 ? (kAlongK ? edge_left_ : kLoads) : 0;
    const int by_k = k_left > k() ? (kAlongK ? kLoads : (k_left - k() - 1) / kStepK + 1) : 0;
    const int count = min(by_edge, by_k);
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      fetched_[i] = i < count ? __ldg(source_ + i * load_stride_) : 0.0F;
    source_ += k_tile_stride_;
  }

  __device__ __forceinline__ void store(Mainloop::Stage& stage) const {
    float* own = &stage[k()][edge()];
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
    return kAlongK ? threadIdx.x / kTileK * kLoads : threadIdx.x % kEdge;
  }
  __device__ static int k() { return kAlongK ? threadIdx.x % kTileK : threadIdx.x / kEdge; }

  const float* source_;
  int load_stride_;
  int64_t k_tile_stride_;
  int edge_left_;
  float fetched_[kLoads];
};

template <bool kAAlongK, bool kBAlongK>
__global__ void __launch_bounds__(kThreads, 1) gemm_split_k(const GemmArgs args, int splits) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) Mainloop::Stage stages[2];
  float* const shared = &stages[0][0][0];
  static_assert(kTeams * kEdge * kEdge <= 2 * kTileK * kStride, "it also holds the teams' results");
  const int top = blockIdx.y * kEdge;
  const int left = blockIdx.x * kEdge;
  const int batch = blockIdx.z / splits;
  const int split = blockIdx.z % splits;
  const int split_length = (static_cast<int>(args.k) + splits - 1) / splits;
  const int first_k = split * split_length;
  const int k = min(static_cast<int>(args.k) - first_k, split_length);
  SplitKLoader<kAAlongK> a(&args.a.at(batch, top, first_k), args.a.row_stride, args.a.column_stride,
                           args.m - top);
  SplitKLoader<kBAlongK> b(&args.b.at(batch, first_k, left), args.b.column_stride,
                           args.b.row_stride, args.n - left);

  float accumulators[4][4] = {};
  Mainloop::run(a, b, k, stages[0], stages[1], accumulators);
  float* const own_results =
      shared + (Mainloop::team() * kEdge + Mainloop::row()) * kEdge + Mainloop::column();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* row = accumulators[i];
    *reinterpret_cast<float4*>(own_results + i * kEdge) = {row[0], row[1], row[2], row[3]};
  }
  __syncthreads();
  constexpr int kResults = kEdge * kEdge;
  float total = 0;
  if (threadIdx.x < kResults) {
#pragma unroll
    for (int i = 0; i < kTeams; ++i) total += shared[i * kResults + threadIdx.x];
  }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if (splits > 1) {
    float* own = shared + threadIdx.x;
    if (threadIdx.x < kResults) *own = total;
    ptx::sync_cluster();
#pragma unroll 1
    for (int other = 1; other < (split == 0 && threadIdx.x < kResults ? splits : 0); ++other) {
      total += *ptx::in_block(other, own);
    }
    ptx::sync_cluster();  // No block may exit while its shared memory is being read.
  }
#endif
  const int m = top + threadIdx.x / kEdge;
  const int n = left + threadIdx.x % kEdge;
  if (split == 0 && threadIdx.x < kResults && m < args.m && n < args.n) {
    args.finish(batch, m, n, total);
  }
}

// The most blocks in a cluster that leave each a whole k-tile, and each an SM of its own.
int splits_for(const GemmArgs& args, int64_t tiles) {
  int splits = 1;
  while (has_pdl_and_clusters() && splits < kMostSplits && 2 * splits * kTileK <= args.k &&
         2 * splits * tiles <= gpu_info().multiprocessors) {
    splits *= 2;
  }
  return splits;
}

}  // namespace split_k

void gemm_split_k(const GemmArgs& args) {
  dim3 blocks(ceil_div(args.n, split_k::kEdge), ceil_div(args.m, split_k::kEdge), args.batches);
  const int splits = split_k::splits_for(args, int64_t{blocks.x} * blocks.y * blocks.z);
  blocks.z *= splits;
  using split_k::gemm_split_k;
  const bool b_along_k = args.b.row_stride == 1;
  const auto kernel = args.a.column_stride == 1
                          ? (b_along_k ? gemm_split_k<true, true> : gemm_split_k<true, false>)
                          : gemm_split_k<false, false>;
  launch_pdl_in_graph("gemm_split_k", kernel,
                      {blocks, dim3(split_k::kThreads), 0, static_cast<unsigned>(splits)}, args,
                      splits);
}

}  // namespace cuda
}  // namespace onecu
