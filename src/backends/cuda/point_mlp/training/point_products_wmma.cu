// a' b for two tall fp16 matrices, in two launches and with no atomics, so that the result is the
// same in every run. First, each block multiplies one part of the rows on tensor cores, 64 or 128
// rows at a time, while the next rows wait in registers. Then the parts are added and centred in
// float64.
//
// It has its own mainloop because k runs down the rows, and the fp16 mainloops need it contiguous.
// On an H100, 128 channels of 32 x 16,384 points take 70 us, and 615 us in fp32 with gemm_split_k.
#include <algorithm>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_products_wmma.h"
#include "backends/cuda/tile/wmma_fragments.cuh"
#include "backends/for_each.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace point_products {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlocksPerSm = 2;
constexpr int kFewestRows = 256;

// Each part is a' b [a.stride][b.stride], then 16 equal rows of a's sums, all as stored.
struct Parts {
  float* data;
  int count;  // For each group.
  int floats;

  __device__ float* at(int group, int part) const {
    return data + static_cast<int64_t>(group * count + part) * floats;
  }
};

enum class Operands { kTwo, kSame };

template <int kA, int kB, Operands kOperands>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    point_products_wmma(const PointProductsArgs args, const Parts parts) {
  ptx::wait_for_earlier_kernels();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  constexpr bool kSame = kOperands == Operands::kSame;
  constexpr int kRows = (kA + (kSame ? 0 : kB) <= 144 && kA * kB < 128 * 128) ? 128 : 64;
  using FetchA = RowFetch<kThreads, kRows, kA>;
  using FetchB = RowFetch<kThreads, kRows, kB>;
  __shared__ __align__(128) __half staged_a[kRows * FetchA::kStaged];
  __shared__ __align__(128) __half other[kSame ? 8 : kRows * FetchB::kStaged];
  __half* staged_b = kSame ? staged_a : other;

  const int group_begin = static_cast<int>(args.groups > 1 ? args.segments.begin(blockIdx.y) : 0);
  const int end =
      static_cast<int>(args.groups > 1 ? args.segments.end(blockIdx.y) : args.segments.rows);
  const int step = parts.count * kRows;

  // The warps form a grid over the result, and each holds kDown x kAcross squares of 16 x 16.
  constexpr int kWarpsAcross = kB == 16 ? 1 : (kA == 16 ? kB / 16 : 2);
  constexpr int kWarpsDown = kA / 16 < kWarps / kWarpsAcross ? kA / 16 : kWarps / kWarpsAcross;
  constexpr int kDown = kA / 16 / kWarpsDown;
  constexpr int kAcross = kB / 16 / kWarpsAcross;
  const int warp = threadIdx.x / 32;
  const int top = warp / kWarpsAcross * kDown * 16;
  const int left = warp % kWarpsAcross * kAcross * 16;
  const int summed = (kWarps - 1 - warp) * 16;  // The last warps are the likeliest to be idle.

  WmmaTile<kDown, kAcross> products;
  WmmaAccumulator a_sums;
  wmma::fill_fragment(a_sums, 0.0F);

  FetchA next_a;
  FetchB next_b;
  int row = group_begin + blockIdx.x * kRows;
  const auto fetch = [&](int first) {
    next_a.fetch(args.a.data, first, end);
    FetchA::prefetch(args.a.data, first + step, end);
    if (kSame) return;
    next_b.fetch(args.b.data, first, end);
    FetchB::prefetch(args.b.data, first + step, end);
  };
  for (fetch(row); row < end; row += step) {
    next_a.stage(staged_a);
    if (!kSame) next_b.stage(staged_b);
    __syncthreads();
    fetch(row + step);
#pragma unroll 2
    for (int k = 0; k < (top < kA ? kRows : 0); k += 16) {
      products.template add_step<false>(staged_a + k * FetchA::kStaged + top, FetchA::kStaged,
                                        staged_b + k * FetchB::kStaged + left, FetchB::kStaged);
    }
    // The sums of a's columns are its product with a matrix of ones.
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::col_major> ones;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> b;
    wmma::fill_fragment(ones, __float2half_rn(1.0F));
#pragma unroll 4
    for (int k = 0; k < (summed < kA ? kRows : 0); k += 16) {
      wmma::load_matrix_sync(b, staged_a + k * FetchA::kStaged + summed, FetchA::kStaged);
      wmma::mma_sync(a_sums, ones, b, a_sums);
    }
    __syncthreads();
  }

  float* part = parts.at(blockIdx.y, blockIdx.x);
  if (top < kA) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      wmma::store_matrix_sync(part + (top + i / kAcross * 16) * kB + left + i % kAcross * 16,
                              products.at[i / kAcross][i % kAcross], kB, wmma::mem_row_major);
    }
  }
  if (summed < kA)
    wmma::store_matrix_sync(part + kA * kB + summed, a_sums, kA, wmma::mem_row_major);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// A block joins and centres one row of the result. Its threads are [lane][32 runs of four columns],
// and each lane takes every kJoinLanes-th part.
constexpr int kJoinLanes = 16;

__global__ void __launch_bounds__(32 * kJoinLanes)
    join_parts(const PointProductsArgs args, const Parts parts) {
  ptx::wait_for_earlier_kernels();
  __shared__ double lane_sums[kJoinLanes][2 * kMaxHalfWidth + 2];
  __shared__ double totals[2][kMaxHalfWidth];
  const int row = blockIdx.x;
  const int sums_start = args.a.stride * args.b.stride;
  const bool own_centre = args.b_mean == nullptr;
  const int column = 4 * threadIdx.x;

  // A split row is two stored ones. `a_sum` is the row's own sum, and `b_sums` those of the
  // columns.
  double products[4] = {}, b_sums[4] = {}, a_sum = 0;
  for (int stored = row; stored < (args.a.split ? 16 : row + 1); stored += kMaxSplitWidth) {
#pragma unroll 8
    for (int i = threadIdx.y; i < (column < args.b.stride ? parts.count : 0); i += kJoinLanes) {
      const float* part = parts.at(0, i);
      const auto p = __ldg(reinterpret_cast<const float4*>(part + stored * args.b.stride + column));
      const auto s = own_centre && stored == row
                         ? __ldg(reinterpret_cast<const float4*>(part + sums_start + column))
                         : float4{};
      a_sum += __ldg(part + sums_start + stored);
      products[0] += p.x, products[1] += p.y, products[2] += p.z, products[3] += p.w;
      b_sums[0] += s.x, b_sums[1] += s.y, b_sums[2] += s.z, b_sums[3] += s.w;
    }
  }
  double* own = lane_sums[threadIdx.y];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    own[column + i] = products[i], own[kMaxHalfWidth + column + i] = b_sums[i];
  if (threadIdx.x == 0) own[2 * kMaxHalfWidth] = a_sum;
  __syncthreads();

  const int j = threadIdx.y * 32 + threadIdx.x;
  const auto total_of = [&](int index) {
    double total = 0;
#pragma unroll
    for (const auto& lane : lane_sums) total += lane[index];
    return total;
  };
  if (j < 2 * kMaxHalfWidth) totals[j / kMaxHalfWidth][j % kMaxHalfWidth] = total_of(j);
  __syncthreads();
  if (j >= args.b.width) return;
  const auto joined = [&](const double* stored) {
    return args.b.split ? stored[j] + stored[j + kMaxSplitWidth] : stored[j];
  };
  const double a_unit = 1 / args.a.scaled_by();
  const double share = a_unit / static_cast<double>(args.segments.rows);
  const double a_mean = total_of(2 * kMaxHalfWidth) * share;
  const double b_mean = own_centre ? joined(totals[1]) * share : args.b_mean[j];
  const double product = joined(totals[0]) * share * (1 / args.b.scaled_by());
  args.products[row * args.b.width + j] = static_cast<float>(product - a_mean * b_mean);
  if (j == 0) args.a_mean[row] = static_cast<float>(a_mean);
}

// Each cloud has only a few parts, so a thread joins an element alone.
struct JoinCloudElement {
  PointProductsArgs args;
  Parts parts;

  __device__ void operator()(int64_t element) const {
    const int size = args.a.width * args.b.width;
    const int within = static_cast<int>(element) % size;
    double total = 0;
    for (int i = within / args.b.width; i < args.a.stride;
         i += args.a.split ? kMaxSplitWidth : args.a.stride) {
      for (int j = within % args.b.width; j < args.b.stride;
           j += args.b.split ? kMaxSplitWidth : args.b.stride) {
#pragma unroll 4
        for (int part = 0; part < parts.count; ++part) {
          total += parts.at(static_cast<int>(element) / size, part)[i * args.b.stride + j];
        }
      }
    }
    args.products[element] = static_cast<float>(total) / args.a.scaled_by() / args.b.scaled_by();
  }
};

using Kernel = void (*)(PointProductsArgs, Parts);

template <int kA>
Kernel kernel_for(const PointProductsArgs& args) {
  if (args.a.data == args.b.data) return point_products_wmma<kA, kA, Operands::kSame>;
  if (args.b.stride == 16) return point_products_wmma<kA, 16, Operands::kTwo>;
  if (args.b.stride == 64) return point_products_wmma<kA, 64, Operands::kTwo>;
  return point_products_wmma<kA, 128, Operands::kTwo>;
}

void launch(const PointProductsArgs& args) {
  // Enough parts to keep the card busy, and not so many that joining them is the larger job.
  const int resident = std::max(kBlocksPerSm * gpu_info().multiprocessors / args.groups, 1);
  const auto count =
      std::min<int64_t>(resident, ceil_div(args.segments.rows, int64_t{kFewestRows} * args.groups));
  const int floats = args.a.stride * (args.b.stride + 16);
  const Tensor storage({args.groups, count, floats}, Device::kCuda);
  const Parts parts{storage.data(), static_cast<int>(count), floats};
  const Kernel kernel = args.a.stride == 16   ? kernel_for<16>(args)
                        : args.a.stride == 64 ? kernel_for<64>(args)
                                              : kernel_for<128>(args);
  launch_pdl_in_graph("point_products_wmma", kernel,
                      {dim3(parts.count, args.groups), dim3(kThreads), 0}, args, parts);
  if (args.a_mean == nullptr) {
    return for_each(int64_t{args.groups} * args.a.width * args.b.width,
                    JoinCloudElement{args, parts});
  }
  launch_pdl_in_graph("join_parts", join_parts, {dim3(args.a.width), dim3(32, kJoinLanes), 0}, args,
                      parts);
}

}  // namespace point_products

void point_products_wmma(const PointProductsArgs& args) { point_products::launch(args); }

}  // namespace cuda
}  // namespace onecu
