// A pointwise layer on fp16 rows, forward or backward. It is bound by memory, so it reads and
// writes each row once, 16 bytes to a lane. A block rounds the weights into shared memory; after
// that its warps work alone, each on 16 rows at a time, through a patch of shared memory of its
// own.
#include <algorithm>

#include "backends/cuda/chained_launch.cuh"
#include "backends/cuda/half_pieces.cuh"
#include "backends/cuda/point_linear_wmma.h"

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
static_assert(kFewestWarps * kPatchBytes >= 2 * 16 * (kMaxHalfWidth + 1) * sizeof(float),
              "see shift");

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

template <int kValue>
struct Stride {
  static constexpr int kIn = kValue;
};

// Calls action(Stride<stride>()), so that loops over a row are unrolled and their indices folded.
template <class Action>
__device__ __forceinline__ void with_stride(int stride, const Action& action) {
  if (stride == 16) {
    action(Stride<16>());
  } else if (stride == 64) {
    action(Stride<64>());
  } else {
    action(Stride<128>());
  }
}

template <int kOut>
class Block {
 public:
  __device__ Block(const PointLinearArgs& args, char* shared)
      : args_(args),
        weight_stride_(total_stride(args) + 8),
        bias_(reinterpret_cast<float*>(shared)),
        weights_(reinterpret_cast<__half*>(bias_ + kMaxHalfWidth)),
        patches_(shared + fixed_bytes(total_stride(args), kOut)),
        scale_(args.result.scaled_by()) {
    if (args.addend.data == nullptr) return;
    scale_ = fminf(scale_, args.addend.scaled_by());
    addend_factor_ = scale_ / args.addend.scaled_by();
    if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *args.merged_scale = scale_;
  }

  __device__ __forceinline__ void load_weights(int cloud) {
    const int out = args_.result.true_column(threadIdx.x);
    const bool biased = args_.bias != nullptr && out < args_.result.width;
    float bias = biased ? args_.bias[out] * scale_ : 0.0F;
    for_each_term([&](auto stride, const HalfTerm& term, int first_column) {
      this->template round_weights<decltype(stride)::kIn>(term, cloud, first_column);
    });
    __syncthreads();
    if (threadIdx.x < kOut) {
#pragma unroll 2
      for (int piece = 0; piece < weight_stride_ / 8 - 1; ++piece)
        bias -= shift(piece, threadIdx.x);
      bias_[threadIdx.x] = bias;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void prefetch(int row, int end) const {
    for_each_term([&](auto stride, const HalfTerm& term, int /*first_column*/) {
      RowFetch<32, kStripRows, decltype(stride)::kIn>::prefetch(term.x.data, row, end);
    });
    if (args_.gate.data != nullptr)
      RowFetch<32, kStripRows, kOut>::prefetch(args_.gate.data, row, end);
    if (args_.addend.data != nullptr)
      RowFetch<32, kStripRows, kOut>::prefetch(args_.addend.data, row, end);
  }

  __device__ __forceinline__ void run_strip(int row, int end) {
    Sums sums;
#pragma unroll
    for (auto& fragment : sums) wmma::fill_fragment(fragment, 0.0F);
    for_each_term([&](auto stride, const HalfTerm& term, int first_column) {
      this->template multiply<decltype(stride)::kIn>(term.x, row, end, weights_ + first_column,
                                                     sums);
    });
    auto* patch = reinterpret_cast<float*>(own_patch());
#pragma unroll
    for (int first = 0; first < kOut; first += kColumns) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        wmma::store_matrix_sync(patch + column, sums[(first + column) / 16], kPatchStride,
                                wmma::mem_row_major);
      }
      __syncwarp();
      write_patch(patch, row, end, first);
      __syncwarp();
    }
  }

 private:
  using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>[kOut / 16];
  static constexpr int kColumns = kOut < kPatchColumns ? kOut : kPatchColumns;

  template <class Action>
  __device__ __forceinline__ void for_each_term(const Action& action) const {
#pragma unroll 1
    for (int i = 0; i < args_.term_count; ++i) {
      with_stride(args_.terms[i].x.stride, [&](auto stride) {
        action(stride, args_.terms[i], i * args_.terms[0].x.stride);
      });
    }
  }

  __device__ char* own_patch() const { return patches_ + threadIdx.x / 32 * kPatchBytes; }

  // One piece of an output's weights times the centre. These lie in the patches until they are
  // summed.
  __device__ float& shift(int piece, int out) const {
    return reinterpret_cast<float*>(patches_)[piece * (kOut + 1) + out];
  }

  // A thread takes a piece at a time. Neighbours follow whichever direction is contiguous in
  // memory.
  template <int kIn>
  __device__ __forceinline__ void round_weights(const HalfTerm& term, int cloud,
                                                int first_column) const {
    const float factor = scale_ / term.x.scaled_by();
    const bool along_inputs = term.weight.column_stride == 1;
    const float* source = &term.weight.at(cloud, 0, 0);
#pragma unroll 2
    for (int i = threadIdx.x; i < kOut * kIn / 8; i += blockDim.x) {
      const int stored_out = along_inputs ? i / (kIn / 8) : i % kOut;
      const int column = (along_inputs ? i % (kIn / 8) : i / kOut) * 8;
      const int out = args_.result.true_column(stored_out);
      const int in = term.x.true_column(column);
      const int count = out < args_.result.width ? term.x.width - in : 0;
      const int in_stride = static_cast<int>(term.weight.column_stride);
      float weights[8], centre[8];
      load_eight(source + out * static_cast<int>(term.weight.row_stride) + in * in_stride,
                 in_stride, count, weights);
      load_eight(term.centre + in, 1, term.centre != nullptr && in == column ? count : 0, centre);
#pragma unroll
      for (float& weight : weights) weight *= factor;
      const uint4 piece = pack(weights);
      *reinterpret_cast<uint4*>(weights_ + stored_out * weight_stride_ + first_column + column) =
          piece;
      // The centre goes through the rounded weights, as the points will.
      unpack(piece, weights);
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) sum += weights[j] * centre[j];
      shift((first_column + column) / 8, stored_out) = sum;
    }
  }

  template <int kIn>
  __device__ __forceinline__ void multiply(const HalfRows& x, int row, int end,
                                           const __half* weights, Sums& sums) const {
    auto* strip = reinterpret_cast<__half*>(own_patch());
    RowFetch<32, kStripRows, kIn> rows;
    rows.fetch(x.data, row, end);
    rows.stage(strip);
    __syncwarp();
#pragma unroll 2
    for (int k = 0; k < kIn; k += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> points;
      wmma::load_matrix_sync(points, strip + k, rows.kStaged);
#pragma unroll
      for (int out = 0; out < kOut; out += 16) {
        wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> weight;
        wmma::load_matrix_sync(weight, weights + out * weight_stride_ + k, weight_stride_);
        wmma::mma_sync(sums[out / 16], points, weight, sums[out / 16]);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void write_patch(const float* patch, int first_row, int end,
                                              int first_column) const {
    constexpr int kRowPieces = kColumns / 8;
    const int patch_column = threadIdx.x % kRowPieces * 8;
    const int column = first_column + patch_column;
    float bias[8];
    read_eight(bias_ + column, bias);
#pragma unroll
    for (int top = 0; top < kStripRows; top += 32 / kRowPieces) {
      const int row = top + threadIdx.x % 32 / kRowPieces;
      const bool inside = first_row + row < end;
      const int64_t place =
          (static_cast<int64_t>(inside ? first_row + row : first_row) * kOut + column) / 8;
      float values[8], other[8];
      read_eight(patch + row * kPatchStride + patch_column, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += bias[i];
      if (args_.addend.data != nullptr) {
        unpack(__ldg(reinterpret_cast<const uint4*>(args_.addend.data) + place), other);
#pragma unroll
        for (int i = 0; i < 8; ++i) values[i] += addend_factor_ * other[i];
      }
      if (args_.activation == Activation::kRelu) {
#pragma unroll
        for (float& value : values) value = rectify(value);
      }
      uint4 piece = pack_for(args_.result, column, values);
      if (args_.gate.data != nullptr) {
        piece = gated(piece, __ldg(reinterpret_cast<const uint4*>(args_.gate.data) + place));
      }
      if (inside) reinterpret_cast<uint4*>(args_.result.data)[place] = piece;
    }
  }

  // Zero wherever `gate` is not positive.
  __device__ static uint4 gated(const uint4& piece, const uint4& gate) {
    const auto mask = [](uint32_t bits) {
      __half2 pair;
      memcpy(&pair, &bits, sizeof pair);
      return __hgt2_mask(pair, __float2half2_rn(0));
    };
    return {piece.x & mask(gate.x), piece.y & mask(gate.y), piece.z & mask(gate.z),
            piece.w & mask(gate.w)};
  }

  const PointLinearArgs& args_;
  const int weight_stride_;
  float* const bias_;
  __half* const weights_;
  char* const patches_;
  float scale_;
  float addend_factor_ = 0;
};
#endif

template <int kOut>
__global__ void __launch_bounds__(32 * kMostWarps) point_linear_wmma(const PointLinearArgs args) {
  ptx::wait_for_earlier_kernels();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  extern __shared__ __align__(128) char point_linear_shared[];
  // With weights for each cloud, blockIdx.y is the cloud; otherwise all rows are one run.
  const bool per_cloud = args.terms[0].weight.batch_stride != 0;
  const int begin = static_cast<int>(per_cloud ? args.segments.begin(blockIdx.y) : 0);
  const int end = static_cast<int>(per_cloud ? args.segments.end(blockIdx.y) : args.segments.rows);
  const int step = gridDim.x * blockDim.x / 32 * kStripRows;
  int row = begin + (blockIdx.x * blockDim.x + threadIdx.x) / 32 * kStripRows;
  Block<kOut> block(args, point_linear_shared);
  block.prefetch(row, end);
  block.load_weights(blockIdx.y);
  for (; row < end; row += step) {
    block.prefetch(row + step, end);
    block.run_strip(row, end);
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
  const auto kernel = args.result.stride == 16   ? own::point_linear_wmma<16>
                      : args.result.stride == 64 ? own::point_linear_wmma<64>
                                                 : own::point_linear_wmma<128>;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(gpu_info().shared_bytes_per_block)));
  // One block to an SM. Large clouds of unequal sizes get several, so that the load evens out.
  const int clouds = args.terms[0].weight.batch_stride != 0 ? args.segments.count : 1;
  const int64_t rows = args.segments.rows / clouds;
  int64_t shares = std::max(gpu_info().multiprocessors / clouds, 1);
  if (clouds > 1 && rows > 2048 * shares) shares *= 4;
  const dim3 blocks(std::min(shares, ceil_div(rows, warps * own::kStripRows)), clouds);
  launch_chained("point_linear_wmma", kernel,
                 {blocks, dim3(32 * warps), static_cast<size_t>(bytes)}, args);
}

}  // namespace cuda
}  // namespace onecu
