// a' b for two tall fp16 matrices, in two launches and with no atomics, so that the result is the
// same in every run. First, each block multiplies one part of the rows on tensor cores, 64 or 128
// rows at a time, while the next rows wait in registers. Then the parts are added, and centred
// in float64.
//
// It has its own mainloop because k runs down the rows, and the fp16 mainloops need it contiguous.
// On an H100, 128 channels of 32 x 16,384 points take 70 us, and 615 us in fp32 with gemm_split_k.
#include <algorithm>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_products_wmma.h"
#include "backends/cuda/point_mlp/training/product_then_reduce.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/tile/wmma_fragments.cuh"
#include "backends/for_each.h"
#include "backends/moment_gradient.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace point_products {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlocksPerSm = 2;
constexpr int kFewestRows = 256;

enum class Operands { kTwo, kSame };

template <int kA, int kB, Operands kOperands>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    point_products_wmma(const PointProductsArgs args, const ProductParts parts) {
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

// A block joins and centres one row of the result. A thread takes four columns of a few parts.
constexpr int kJoinWarps = 16;

// Whether an element comes from the block of its mirror image.
__device__ __forceinline__ bool is_mirrored(const PointProductsArgs& args, int row, int column) {
  return args.b_mean == nullptr && row >= 64 && column < 64;
}

// Of one row: its products, the sums of all columns, and its own sum.
struct RowSums {
  static constexpr int kCount = 9;
  float at[kCount];
};

__device__ __forceinline__ RowSums sum_own_parts(const PointProductsArgs& args,
                                                 const ProductParts& parts, int runs) {
  const int sums_start = args.a.stride * args.b.stride, column = 4 * (threadIdx.x & (runs - 1));
  // A split row is two stored ones, which go to different threads.
  const int halves = args.a.split ? 2 : 1, team = threadIdx.x >> log2_of(runs);
  const int half = team & (halves - 1), stored = blockIdx.x + half * kMaxSplitWidth;
  const int step = 32 * kJoinWarps >> log2_of(runs * halves);
  RowSums sums{};
  constexpr int kTogether = 9;
  for (int first = team >> log2_of(halves); first < parts.count; first += kTogether * step) {
    Float4 products[kTogether] = {}, columns[kTogether] = {};
    float own[kTogether] = {};
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i * step >= parts.count) continue;
      const float* part = parts.at(0, first + i * step);
      if (!is_mirrored(args, stored, column))
        products[i] = *reinterpret_cast<const Float4*>(part + stored * args.b.stride + column);
      if (args.b_mean == nullptr && half == 0)
        columns[i] = *reinterpret_cast<const Float4*>(part + sums_start + column);
      own[i] = part[sums_start + stored];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sums.at[j] += products[i].at[j], sums.at[4 + j] += columns[i].at[j];
      sums.at[8] += own[i];
    }
  }
  for (int distance = runs; distance < 32; distance *= 2) {
#pragma unroll
    for (float& sum : sums.at) sum += __shfl_xor_sync(~0U, sum, distance);
  }
  return sums;
}

__global__ void __launch_bounds__(32 * kJoinWarps)
    join_parts(const PointProductsArgs args, const ProductParts parts,
               const ChannelMomentGradient then) {
  __shared__ RowSums warp_sums[kJoinWarps][32];
  const int row = blockIdx.x, j = threadIdx.x;
  if (then.weight != nullptr && j < args.b.width) then.prefetch(row, j);
  ptx::wait_for_earlier_kernels();
  const double a_unit = 1 / args.a.scaled_by(), b_unit = 1 / args.b.scaled_by();
  const float given_mean = args.b_mean != nullptr && j < args.b.width ? args.b_mean[j] : 0.0F;
  const double per_row = 1 / static_cast<double>(args.segments.rows);
  warp_sums[threadIdx.x / 32][threadIdx.x % 32] = sum_own_parts(args, parts, args.b.stride / 4);
  __syncthreads();
  if (j >= kMaxHalfWidth) return;
  if (j < args.b.width) {
    double product = 0, b_sum = 0, a_sum = 0;
    for (int stored = j; stored < (args.b.split ? 16 : j + 1); stored += kMaxSplitWidth) {
#pragma unroll
      for (const auto& sums : warp_sums) {
        product += sums[stored / 4].at[stored % 4];
        b_sum += sums[stored / 4].at[4 + stored % 4];
        a_sum += stored == j ? sums[0].at[8] : 0.0F;
      }
    }
    const double share = a_unit * per_row, a_mean = a_sum * share;
    const double b_mean = args.b_mean == nullptr ? b_sum * share : given_mean;
    const auto centred = static_cast<float>(product * share * b_unit - a_mean * b_mean);
    if (!is_mirrored(args, row, j)) args.products[row * args.b.width + j] = centred;
    if (is_mirrored(args, j, row)) args.products[j * args.b.width + row] = centred;
    if (j == 0) args.a_mean[row] = static_cast<float>(a_mean);
  }
  if (then.weight == nullptr) return;
  ptx::barrier_sync(1, kMaxHalfWidth);
  if (j < 32) square_product::reduce_row(then, row, args.b.width);
}

// Each cloud has only a few parts, so a thread joins an element alone.
struct JoinCloudElement {
  PointProductsArgs args;
  ProductParts parts;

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

using Kernel = void (*)(PointProductsArgs, ProductParts);

template <int kA>
Kernel kernel_for(const PointProductsArgs& args) {
  if (args.a.data == args.b.data) return point_products_wmma<kA, kA, Operands::kSame>;
  if (args.b.stride == 16) return point_products_wmma<kA, 16, Operands::kTwo>;
  if (args.b.stride == 64) return point_products_wmma<kA, 64, Operands::kTwo>;
  return point_products_wmma<kA, 128, Operands::kTwo>;
}

void launch(const PointProductsArgs& args) {
  // Enough parts to keep the card busy, and not so many that joining them is the larger job.
  const int per_sm = args.a.stride + args.b.stride == 32 ? 2 * kBlocksPerSm : kBlocksPerSm;
  const int resident = std::max(per_sm * gpu_info().multiprocessors / args.groups, 1);
  const auto count =
      std::min<int64_t>(resident, ceil_div(args.segments.rows, int64_t{kFewestRows} * args.groups));
  const Tensor storage(
      {args.groups * count, ProductParts::floats_for(args.a.stride, args.b.stride)}, Device::kCuda);
  const ProductParts parts = ProductParts::in(storage, args.groups);
  const Kernel kernel = args.a.stride == 16   ? kernel_for<16>(args)
                        : args.a.stride == 64 ? kernel_for<64>(args)
                                              : kernel_for<128>(args);
  launch_pdl_in_graph("point_products_wmma", kernel,
                      {dim3(parts.count, args.groups), dim3(kThreads), 0}, args, parts);
  join_product_parts(args, parts);
}

}  // namespace point_products

void point_products_wmma(const PointProductsArgs& args) { point_products::launch(args); }

void join_product_parts(const PointProductsArgs& args, const ProductParts& parts) {
  namespace own = point_products;
  if (args.a_mean == nullptr) {
    return for_each(int64_t{args.groups} * args.a.width * args.b.width,
                    own::JoinCloudElement{args, parts});
  }
  launch_pdl_in_graph("join_parts", own::join_parts,
                      {dim3(args.a.width), dim3(32 * own::kJoinWarps), 0}, args, parts,
                      args.then != nullptr ? *args.then : ChannelMomentGradient{});
}

}  // namespace cuda
}  // namespace onecu
