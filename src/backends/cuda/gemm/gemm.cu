// fp32 matrix product for any sizes and strides. A block of 16 x 16 threads owns a square of the
// result, and a thread kPer x kPer of it. The next slice of both operands is fetched into registers
// while the present one is multiplied from shared memory. Every sum runs over k in order.
#include "backends/cuda/gemm/gemm.h"
#include "backends/cuda/launch_pdl.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace tiled_gemm {

constexpr int kThreads = 256;
constexpr int kSliceFloats = 2048;
constexpr int kLoads = kSliceFloats / kThreads;

// One operand's [depth][kEdge] slice: `kEdge` rows of a, or columns of b.
template <int kEdge>
class Slice {
 public:
  static constexpr int kDepth = kSliceFloats / kEdge;
  using Shared = float[kDepth][kEdge + 4];  // Padded against bank conflicts, rows still aligned.

  __device__ Slice(const float* corner, int64_t edge_stride, int64_t k_stride, int64_t edge_left) {
    // Neighbouring threads follow whichever direction is contiguous in memory.
    const bool along_k = k_stride == 1;
    edge_ = along_k ? threadIdx.x / kDepth : threadIdx.x % kEdge;
    k_ = along_k ? threadIdx.x % kDepth : threadIdx.x / kEdge;
    edge_step_ = along_k ? kThreads / kDepth : 0;
    k_step_ = along_k ? 0 : kThreads / kEdge;
    source_ = corner + edge_ * edge_stride + k_ * k_stride;
    load_stride_ = edge_step_ * edge_stride + k_step_ * k_stride;
    slice_stride_ = kDepth * k_stride;
    edge_left_ = edge_left < kEdge ? static_cast<int>(edge_left) : kEdge;
  }

  __device__ __forceinline__ void fetch(int k_left) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool inside = edge_ + i * edge_step_ < edge_left_ && k_ + i * k_step_ < k_left;
      fetched_[i] = inside ? __ldg(source_ + i * load_stride_) : 0.0F;
    }
    source_ += slice_stride_;
  }

  __device__ __forceinline__ void stage(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) shared[k_ + i * k_step_][edge_ + i * edge_step_] = fetched_[i];
  }

 private:
  const float* source_;
  int64_t load_stride_, slice_stride_;
  int edge_, k_, edge_step_, k_step_, edge_left_;
  float fetched_[kLoads];
};

template <int kPer>
struct alignas(4 * kPer) Run {
  float values[kPer];
};

template <int kPer>
__global__ void __launch_bounds__(kThreads) gemm(const GemmArgs args) {
  ptx::wait_for_earlier_kernels();
  constexpr int kEdge = 16 * kPer;
  constexpr int kDepth = Slice<kEdge>::kDepth;
  __shared__ __align__(16) typename Slice<kEdge>::Shared shared_a, shared_b;
  const auto across = static_cast<unsigned>(ceil_div(args.n, kEdge));
  const auto down = static_cast<unsigned>(ceil_div(args.m, kEdge));
  const int64_t batch = blockIdx.x / across / down;
  const int64_t top = int64_t{kEdge} * (blockIdx.x / across % down);
  const int64_t left = int64_t{kEdge} * (blockIdx.x % across);
  const int row = threadIdx.x / 16 * kPer;
  const int column = threadIdx.x % 16 * kPer;

  Slice<kEdge> a(&args.a.at(batch, top, 0), args.a.row_stride, args.a.column_stride, args.m - top);
  Slice<kEdge> b(&args.b.at(batch, 0, left), args.b.column_stride, args.b.row_stride,
                 args.n - left);
  float sums[kPer][kPer] = {};
  a.fetch(static_cast<int>(args.k));
  b.fetch(static_cast<int>(args.k));
  for (int k_left = static_cast<int>(args.k); k_left > 0; k_left -= kDepth) {
    a.stage(shared_a);
    b.stage(shared_b);
    __syncthreads();
    a.fetch(k_left - kDepth);
    b.fetch(k_left - kDepth);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const auto from_a = *reinterpret_cast<const Run<kPer>*>(&shared_a[k][row]);
      const auto from_b = *reinterpret_cast<const Run<kPer>*>(&shared_b[k][column]);
#pragma unroll
      for (int i = 0; i < kPer * kPer; ++i) {
        sums[i / kPer][i % kPer] += from_a.values[i / kPer] * from_b.values[i % kPer];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPer * kPer; ++i) {
    const int64_t m = top + row + i / kPer;
    const int64_t n = left + column + i % kPer;
    if (m < args.m && n < args.n) args.finish(batch, m, n, sums[i / kPer][i % kPer]);
  }
}

int64_t blocks_for(const GemmArgs& args, int per_thread) {
  return args.batches * ceil_div(args.m, 16 * per_thread) * ceil_div(args.n, 16 * per_thread);
}

template <int kPer>
void launch(const GemmArgs& args) {
  const auto blocks = static_cast<unsigned>(blocks_for(args, kPer));
  launch_chained("gemm", gemm<kPer>, {blocks, dim3(kThreads), 0}, args);
}

}  // namespace tiled_gemm

void gemm(const GemmArgs& args) {
  // The largest square that still gives most SMs a block.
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
