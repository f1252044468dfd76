// The fp32 GEMM for any sizes and strides: a strided loader on the fma mainloop, with bias and
// activation as its epilogue. A block has 16 x 16 threads, and a thread accumulates kPer x kPer
// results. Every sum runs over k in order.
#include "backends/cuda/gemm/gemm.h"
#include "backends/cuda/gemm/mainloop_fma.cuh"
#include "backends/cuda/launch_pdl.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace tiled_gemm {

constexpr int kThreads = 256;
constexpr int kTileFloats = 2048;
constexpr int kLoads = kTileFloats / kThreads;

// Loads kEdge rows of a, or kEdge columns of b.
template <int kEdge>
class StridedLoader {
 public:
  static constexpr int kTileK = kTileFloats / kEdge;

  __device__ StridedLoader(const float* corner, int64_t edge_stride, int64_t k_stride,
                           int64_t edge_left) {
    // Neighbouring threads follow whichever direction is contiguous in memory.
    const bool along_k = k_stride == 1;
    edge_ = along_k ? threadIdx.x / kTileK : threadIdx.x % kEdge;
    k_ = along_k ? threadIdx.x % kTileK : threadIdx.x / kEdge;
    edge_step_ = along_k ? kThreads / kTileK : 0;
    k_step_ = along_k ? 0 : kThreads / kEdge;
    source_ = corner + edge_ * edge_stride + k_ * k_stride;
    load_stride_ = edge_step_ * edge_stride + k_step_ * k_stride;
    k_tile_stride_ = kTileK * k_stride;
    edge_left_ = edge_left < kEdge ? static_cast<int>(edge_left) : kEdge;
  }

  __device__ __forceinline__ void fetch(int k_left) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool inside = edge_ + i * edge_step_ < edge_left_ && k_ + i * k_step_ < k_left;
      fetched_[i] = inside ? __ldg(source_ + i * load_stride_) : 0.0F;
    }
    source_ += k_tile_stride_;
  }

  __device__ __forceinline__ void store(float (&stage)[kTileK][kEdge + 4]) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) stage[k_ + i * k_step_][edge_ + i * edge_step_] = fetched_[i];
  }

 private:
  const float* source_;
  int64_t load_stride_, k_tile_stride_;
  int edge_, k_, edge_step_, k_step_, edge_left_;
  float fetched_[kLoads];
};

template <int kPer>
__global__ void __launch_bounds__(kThreads) gemm(const GemmArgs args) {
  ptx::wait_for_earlier_kernels();
  constexpr int kEdge = 16 * kPer;
  using Mainloop = FmaMainloop<kEdge, kPer, StridedLoader<kEdge>::kTileK>;
  static_assert(Mainloop::kThreads == kThreads, "");
  __shared__ __align__(16) typename Mainloop::Stage stage_a, stage_b;
  const auto across = static_cast<unsigned>(ceil_div(args.n, kEdge));
  const auto down = static_cast<unsigned>(ceil_div(args.m, kEdge));
  const int64_t batch = blockIdx.x / across / down;
  const int64_t top = int64_t{kEdge} * (blockIdx.x / across % down);
  const int64_t left = int64_t{kEdge} * (blockIdx.x % across);

  StridedLoader<kEdge> a(&args.a.at(batch, top, 0), args.a.row_stride, args.a.column_stride,
                         args.m - top);
  StridedLoader<kEdge> b(&args.b.at(batch, 0, left), args.b.column_stride, args.b.row_stride,
                         args.n - left);
  float accumulators[kPer][kPer] = {};
  Mainloop::run(a, b, static_cast<int>(args.k), stage_a, stage_b, accumulators);
#pragma unroll
  for (int i = 0; i < kPer * kPer; ++i) {
    const int64_t m = top + Mainloop::row() + i / kPer;
    const int64_t n = left + Mainloop::column() + i % kPer;
    if (m < args.m && n < args.n) args.finish(batch, m, n, accumulators[i / kPer][i % kPer]);
  }
}

int64_t blocks_for(const GemmArgs& args, int per_thread) {
  return args.batches * ceil_div(args.m, 16 * per_thread) * ceil_div(args.n, 16 * per_thread);
}

template <int kPer>
void launch(const GemmArgs& args) {
  const auto blocks = static_cast<unsigned>(blocks_for(args, kPer));
  launch_pdl_in_graph("gemm", gemm<kPer>, {blocks, dim3(kThreads), 0}, args);
}

}  // namespace tiled_gemm

void gemm(const GemmArgs& args) {
  // It takes the largest tile that still gives most SMs a block.
  const int enough = gpu_info().multiprocessors * 3 / 4;
  if (tiled_gemm::blocks_for(args, 4) >= enough) {
    tiled_gemm::launch<4>(args);
  } else if (tiled_gemm::blocks_for(args, 2) >= enough) {
    tiled_gemm::launch<2>(args);
  } else {
    tiled_gemm::launch<1>(args);
  }
}

}  // namespace cuda
}  // namespace onecu
