// A pointwise layer on fp16 rows, forward or backward. It is bound by memory, so it reads and
// writes each row once, 16 bytes to a lane. A block rounds the weights into shared memory; after
// that its warps work alone, each on 16 rows at a time, through a patch of shared memory of its
// own.
#include <algorithm>

#include "backends/cuda/half_pieces.cuh"
#include "backends/cuda/point_linear_wmma.h"
#include "core/cuda_check.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>
#endif

namespace onecu {
namespace cuda {
namespace point_linear {

constexpr int kMostWarps = 16;
constexpr int kFewestWarps = 4;
constexpr int kStripRows = 16;
constexpr int kPatchColumns = 64;  // Of sums; a strip of a term takes the same room.
constexpr int kPatchStride = kPatchColumns + 4;
constexpr int kPatchBytes = kStripRows * kPatchStride * sizeof(float);
static_assert(kPatchBytes == kStripRows * kStagedStride * sizeof(__half), "");

// Shared memory holds the bias, the weights [out][all terms' columns + 8], then the patches.
__host__ __device__ int fixed_bytes(int total_stride, int result_stride) {
  return kMaxHalfWidth * sizeof(float) + result_stride * (total_stride + 8) * sizeof(__half);
}

__host__ __device__ int total_stride(const PointLinearArgs& args) {
  return args.terms[0].x.stride + (args.term_count == 2 ? args.terms[1].x.stride : 0);
}

int warps_that_fit(int total_stride, int result_stride) {
  const int spare = static_cast<int>(gpu_info().shared_bytes_per_block) -
                    fixed_bytes(total_stride, result_stride);
  return std::min(spare / kPatchBytes, kMostWarps);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>[kMaxHalfWidth / 16];

class Block {
 public:
  __device__ Block(const PointLinearArgs& args, char* shared)
      : args_(args),
        weight_stride_(total_stride(args) + 8),
        bias_(reinterpret_cast<float*>(shared)),
        weights_(reinterpret_cast<__half*>(bias_ + kMaxHalfWidth)),
        patch_(shared + fixed_bytes(total_stride(args), args.result.stride) +
               threadIdx.x / 32 * kPatchBytes),
        scale_(args.result.scaled_by()) {
    if (args.addend.data == nullptr) return;
    scale_ = fminf(scale_, args.addend.scaled_by());
    if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *args.merged_scale = scale_;
  }

  __device__ __forceinline__ void load_weights(int cloud) {
    round_weights(args_.terms[0], cloud, weights_);
    if (args_.term_count == 2) {
      round_weights(args_.terms[1], cloud, weights_ + args_.terms[0].x.stride);
    }
    __syncthreads();
    // Four lanes to an output. The centre goes through the rounded weights, as the points will.
    for (int i = threadIdx.x; i < 4 * args_.result.stride; i += blockDim.x) {
      const __half* row = weights_ + i / 4 * weight_stride_;
      float shift = centre_product(args_.terms[0], row);
      if (args_.term_count == 2)
        shift += centre_product(args_.terms[1], row + args_.terms[0].x.stride);
      shift += __shfl_xor_sync(~0U, shift, 1);
      shift += __shfl_xor_sync(~0U, shift, 2);
      const int out = args_.result.true_column(i / 4);
      const bool biased = args_.bias != nullptr && out < args_.result.width;
      if (i % 4 == 0) bias_[i / 4] = (biased ? args_.bias[out] * scale_ : 0.0F) - shift;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void run_strip(int row, int end) {
    Sums sums;
#pragma unroll
    for (auto& fragment : sums) wmma::fill_fragment(fragment, 0.0F);
#pragma unroll 1
    for (int term = 0; term < args_.term_count; ++term) {
      multiply(args_.terms[term].x, row, end, weights_ + term * args_.terms[0].x.stride, sums);
    }
    auto* patch = reinterpret_cast<float*>(patch_);
#pragma unroll
    for (int first = 0; first < kMaxHalfWidth; first += kPatchColumns) {
      if (first >= args_.result.stride) break;
#pragma unroll
      for (int column = 0; column < kPatchColumns; column += 16) {
        if (column >= args_.result.stride) break;
        wmma::store_matrix_sync(patch + column, sums[(first + column) / 16], kPatchStride,
                                wmma::mem_row_major);
      }
      __syncwarp();
      write_patch(patch, row, end, first);
      __syncwarp();
    }
  }

 private:
  __device__ __forceinline__ void round_weights(const HalfTerm& term, int cloud, __half* to) const {
    const float factor = scale_ / term.x.scaled_by();
    // Neighbouring threads follow whichever direction is contiguous in memory.
    const bool along_inputs = term.weight.column_stride == 1;
    const int shift = log2_of(along_inputs ? term.x.stride : args_.result.stride);
    const float* source = &term.weight.at(cloud, 0, 0);
    const int out_stride = static_cast<int>(term.weight.row_stride);
    const int in_stride = static_cast<int>(term.weight.column_stride);
    const int count = term.x.stride * args_.result.stride;
    constexpr int kAtOnce = 16;
    for (int first = threadIdx.x; first < count; first += kAtOnce * blockDim.x) {
      float values[kAtOnce];
      int places[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int i = first + j * blockDim.x;
        const int slow = i >> shift;
        const int fast = i - (slow << shift);
        const int out = args_.result.true_column(along_inputs ? slow : fast);
        const int in = term.x.true_column(along_inputs ? fast : slow);
        const bool inside = i < count && out < args_.result.width && in < term.x.width;
        values[j] = inside ? __ldg(source + out * out_stride + in * in_stride) : 0.0F;
        places[j] = along_inputs ? slow * weight_stride_ + fast : fast * weight_stride_ + slow;
      }
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        if (first + j * blockDim.x < count) to[places[j]] = __float2half_rn(values[j] * factor);
      }
    }
  }

  // A quarter of it.
  __device__ static float centre_product(const HalfTerm& term, const __half* weights) {
    float sum = 0;
    if (term.centre == nullptr) return sum;
#pragma unroll 16
    for (int in = threadIdx.x % 4; in < term.x.width; in += 4) {
      sum += __half2float(weights[in]) * __ldg(term.centre + in);
    }
    return sum;
  }

  __device__ __forceinline__ void multiply(const HalfRows& x, int row, int end,
                                           const __half* weights, Sums& sums) const {
    auto* strip = reinterpret_cast<__half*>(patch_);
    RowFetch<32, 8> rows;
    rows.fetch(x, row, end);
    rows.stage(x.stride, strip);
    __syncwarp();
#pragma unroll 1
    for (int k = 0; k < x.stride; k += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> points;
      wmma::load_matrix_sync(points, strip + k, kStagedStride);
#pragma unroll
      for (int out = 0; out < kMaxHalfWidth; out += 16) {
        if (out >= args_.result.stride) break;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> weight;
        wmma::load_matrix_sync(weight, weights + out * weight_stride_ + k, weight_stride_);
        wmma::mma_sync(sums[out / 16], points, weight, sums[out / 16]);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void write_patch(const float* patch, int first_row, int end,
                                              int first_column) const {
    const int shift = log2_of(min(args_.result.stride, kPatchColumns) / 8);
    const int lane = threadIdx.x % 32;
    const int patch_column = (lane & ((1 << shift) - 1)) * 8;
    const int column = first_column + patch_column;
    const int rows = min(end - first_row, kStripRows);
    const bool gated = args_.gate.data != nullptr;
    const bool added = args_.addend.data != nullptr;
    const float addend_factor = added ? scale_ / args_.addend.scaled_by() : 0.0F;
#pragma unroll 2
    for (int row = lane >> shift; row < rows; row += 32 >> shift) {
      float values[8], gates[8], addends[8];
      unpack(gated ? __ldg(piece_at(args_.gate, first_row + row, column)) : uint4{}, gates);
      unpack(added ? __ldg(piece_at(args_.addend, first_row + row, column)) : uint4{}, addends);
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        const auto sum =
            *reinterpret_cast<const float4*>(patch + row * kPatchStride + patch_column + i);
        const auto bias = *reinterpret_cast<const float4*>(bias_ + column + i);
        values[i] = sum.x + bias.x, values[i + 1] = sum.y + bias.y;
        values[i + 2] = sum.z + bias.z, values[i + 3] = sum.w + bias.w;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] = activate(args_.activation, values[i] + addend_factor * addends[i]);
        if (gated && gates[i] <= 0) values[i] = 0;
      }
      *piece_at(args_.result, first_row + row, column) = pack_for(args_.result, column, values);
    }
  }

  const PointLinearArgs& args_;
  const int weight_stride_;
  float* const bias_;
  __half* const weights_;
  char* const patch_;
  float scale_;
};
#endif

__global__ void __launch_bounds__(32 * kMostWarps) point_linear_wmma(const PointLinearArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  extern __shared__ __align__(128) char point_linear_shared[];
  Block block(args, point_linear_shared);
  // With weights for each cloud, blockIdx.y is the cloud; otherwise all rows are one run.
  const bool per_cloud = args.terms[0].weight.batch_stride != 0;
  const int64_t begin = per_cloud ? args.segments.begin(blockIdx.y) : 0;
  const int64_t end = per_cloud ? args.segments.end(blockIdx.y) : args.segments.rows;
  const int share = static_cast<int>(round_up(ceil_div(end - begin, gridDim.x), kStripRows));
  const int first = static_cast<int>(begin) + share * blockIdx.x;
  const int last = min(first + share, static_cast<int>(end));
  block.load_weights(blockIdx.y);
  for (int row = first + threadIdx.x / 32 * kStripRows; row < last;
       row += blockDim.x / 32 * kStripRows) {
    block.run_strip(row, last);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace point_linear

bool point_linear_fits(int total_stride, int result_stride) {
  return point_linear::warps_that_fit(total_stride, result_stride) >= point_linear::kFewestWarps;
}

void point_linear_wmma(const PointLinearArgs& args) {
  namespace own = point_linear;
  const int warps = own::warps_that_fit(own::total_stride(args), args.result.stride);
  const int bytes =
      own::fixed_bytes(own::total_stride(args), args.result.stride) + warps * own::kPatchBytes;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(own::point_linear_wmma,
                                       cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(gpu_info().shared_bytes_per_block)));
  // One block to an SM. Large clouds of unequal sizes get several, so that the load evens out.
  const int clouds = args.terms[0].weight.batch_stride != 0 ? args.segments.count : 1;
  const int64_t rows = args.segments.rows / clouds;
  int64_t shares = std::max(gpu_info().multiprocessors / clouds, 1);
  if (clouds > 1 && rows > 2048 * shares) shares *= 4;
  const dim3 blocks(std::min(shares, ceil_div(rows, 64)), clouds);
  own::point_linear_wmma<<<blocks, 32 * warps, bytes, current_stream()>>>(args);
  check_launch("point_linear_wmma");
}

}  // namespace cuda
}  // namespace onecu
