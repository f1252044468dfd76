// A pointwise layer of a training step on fp16 rows, forward or backward. It is bound by memory, so
// it reads and writes each row once, 16 bytes for each lane. The weights change in every step, so a
// block first rounds them into shared memory. After that its warps work independently, each on 16
// rows at a time, through its own patch of shared memory.
//
// It has its own mainloop because the weights stay in shared memory, and the loop needs no barrier.
// On an H100, 64 to 128 channels on 32 x 16,384 points take 84 us. HalfLinear with its packing
// takes 111 us on wmma, and 83 us on wgmma.
#include <algorithm>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_linear_wmma.h"
#include "backends/cuda/tile/wmma_fragments.cuh"

namespace onecu {
namespace cuda {
namespace point_linear {

__host__ __device__ int total_stride(const PointLinearArgs& args) {
  return args.terms[0].x.stride + (args.term_count == 2 ? args.terms[1].x.stride : 0);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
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
        centres_(bias_ + kMaxHalfWidth),
        weights_(reinterpret_cast<__half*>(bias_ + kVectorEntries)),
        patch_(shared + fixed_bytes(total_stride(args), kOut) +
               threadIdx.x / 32 * patch_bytes(total_stride(args))),
        scale_(args.result.scaled_by()) {
    if (args.addend.data == nullptr) return;
    scale_ = fminf(scale_, args.addend.scaled_by());
    addend_factor_ = scale_ / args.addend.scaled_by();
    if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *args.merged_scale = scale_;
  }

  __device__ __forceinline__ void load_weights(int cloud) {
    const float own_entry = vector_entry(threadIdx.x);  // On its way while the weights come.
#pragma unroll 1
    for (int i = 0; i < args_.term_count; ++i) {
      round_weights(args_.terms[i], cloud, i * args_.terms[0].x.stride);
    }
    for (int i = threadIdx.x; i < kVectorEntries; i += blockDim.x) {
      bias_[i] = i == threadIdx.x ? own_entry : vector_entry(i);
    }
    __syncthreads();
    take_centres_from_bias();
    __syncthreads();
  }

  __device__ __forceinline__ void start_strip(int row, int end) const {
    for_each_term([&](auto stride, const HalfTerm& term, int first_column) {
      RowFetch<32, kStripRows, decltype(stride)::kIn>::start_copy(
          term.x.data, row, end, reinterpret_cast<__half*>(patch_) + first_column, weight_stride_);
    });
  }

  __device__ __forceinline__ void prefetch(int row, int end) const {
    for_each_term([&](auto stride, const HalfTerm& term, int /*first_column*/) {
      RowFetch<32, kStripRows, decltype(stride)::kIn>::prefetch(term.x.data, row, end);
    });
    if (args_.gate.data != nullptr)
      RowFetch<32, kStripRows, kOut>::prefetch(args_.gate.data, row, end);
    if (args_.addend.data != nullptr && args_.addend.owners == nullptr)
      RowFetch<32, kStripRows, kOut>::prefetch(args_.addend.data, row, end);
  }

  __device__ __forceinline__ void finish_strip(int row, int end) {
    uint4 gates[kOut / 16];
#pragma unroll
    for (int i = 0; i < kOut / 16; ++i) {
      const int64_t place = place_of(row, end, i / kPasses * kColumns, i % kPasses);
      gates[i] = args_.gate.data != nullptr ? __ldg(pieces_of(args_.gate) + place) : uint4{};
    }
    // Bit r says that the addend has the strip's row r.
    const int32_t* owners = args_.addend.owners;
    const int owner = owners != nullptr ? owners[min(row + threadIdx.x % kStripRows, end - 1)] : 0;
    const Accumulators accumulators = multiply();
    const uint32_t added = __ballot_sync(~0U, args_.addend.data != nullptr && owner >= 0);
    auto* patch = reinterpret_cast<float*>(patch_);
#pragma unroll
    for (int first = 0; first < kOut; first += kColumns) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        wmma::store_matrix_sync(patch + column, accumulators.at[0][(first + column) / 16],
                                kPatchStride, wmma::mem_row_major);
      }
      __syncwarp();
      write_patch(patch, row, end, first, gates + first / kColumns * kPasses, added);
      __syncwarp();
    }
  }

 private:
  using Accumulators = WmmaTile<1, kOut / 16>;
  static constexpr int kColumns = kOut < kPatchColumns ? kOut : kPatchColumns;
  static constexpr int kRowPieces = kColumns / 8;
  static constexpr int kPasses = kStripRows * kRowPieces / 32;  // Of a warp over its patch.

  template <class Action>
  __device__ __forceinline__ void for_each_term(const Action& action) const {
#pragma unroll 1
    for (int i = 0; i < args_.term_count; ++i) {
      with_stride(args_.terms[i].x.stride, [&](auto stride) {
        action(stride, args_.terms[i], i * args_.terms[0].x.stride);
      });
    }
  }

  __device__ static uint4* pieces_of(const HalfRows& rows) { return piece_at(rows, 0, 0); }
  __device__ static int patch_column() { return threadIdx.x % kRowPieces * 8; }
  __device__ static int patch_row(int pass) { return (pass * 32 + threadIdx.x % 32) / kRowPieces; }

  // The piece of the result that this lane writes in a pass. A row past the end is only read.
  __device__ static int64_t place_of(int first_row, int end, int first_column, int pass) {
    const int64_t row = min(first_row + patch_row(pass), end - 1);
    return (row * kOut + first_column + patch_column()) / 8;
  }

  // Entry `i` of the bias and the centres, as they lie in shared memory.
  __device__ __forceinline__ float vector_entry(int i) const {
    const bool second = args_.term_count == 2 && i >= kMaxHalfWidth + args_.terms[0].x.stride;
    const float* source = second ? args_.terms[1].centre : args_.terms[0].centre;
    int width = second ? args_.terms[1].x.width : args_.terms[0].x.width;
    int index = i - kMaxHalfWidth - (second ? args_.terms[0].x.stride : 0);
    if (i < kMaxHalfWidth) {
      source = args_.bias, width = args_.result.width, index = args_.result.true_column(i);
    }
    return source != nullptr && index < width ? source[index] : 0.0F;
  }

  // A thread takes a piece at a time. Neighbours follow whichever direction is contiguous in
  // memory.
  __device__ __forceinline__ void round_weights(const HalfTerm& term, int cloud,
                                                int first_column) const {
    const float factor = scale_ / term.x.scaled_by();
    const int in_stride = static_cast<int>(term.weight.column_stride);
    const int row_pieces = term.x.stride / 8;
    const float* source = &term.weight.at(cloud, 0, 0);
    constexpr int kTogether = kOut == 128 ? 4 : (kOut == 64 ? 2 : 1);
#pragma unroll 1
    for (int first = threadIdx.x; first < kOut * row_pieces; first += kTogether * blockDim.x) {
      float weights[kTogether][8];
      int places[kTogether];
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        const int i = first + j * blockDim.x;
        const int stored_out = in_stride == 1 ? i >> log2_of(row_pieces) : i % kOut;
        const int column = (in_stride == 1 ? i & (row_pieces - 1) : i / kOut) * 8;
        const int out = args_.result.true_column(stored_out);
        const int in = term.x.true_column(column);
        places[j] = i < kOut * row_pieces ? stored_out * weight_stride_ + column : -1;
        load_eight(source + out * static_cast<int>(term.weight.row_stride) + in * in_stride,
                   in_stride, places[j] >= 0 && out < args_.result.width ? term.x.width - in : 0,
                   weights[j]);
      }
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
#pragma unroll
        for (float& weight : weights[j]) weight *= factor;
        if (places[j] < 0) break;
        *reinterpret_cast<uint4*>(weights_ + first_column + places[j]) = pack(weights[j]);
      }
    }
  }

  // Subtracts weight * centre from the bias, using the rounded weights that the points will meet.
  // Four lanes share an output.
  __device__ __forceinline__ void take_centres_from_bias() const {
    for (int i = threadIdx.x; i < 4 * kOut; i += blockDim.x) {
      float sum = 0;
#pragma unroll 2
      for (int column = i % 4 * 8; column < weight_stride_ - 8; column += 32) {
        float weights[8], centre[8];
        unpack(*reinterpret_cast<const uint4*>(weights_ + i / 4 * weight_stride_ + column),
               weights);
        read_eight(centres_ + column, centre);
#pragma unroll
        for (int j = 0; j < 8; ++j) sum += weights[j] * centre[j];
      }
      sum += __shfl_xor_sync(~0U, sum, 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      if (i % 4 == 0) bias_[i / 4] = bias_[i / 4] * scale_ - sum;
    }
  }

  __device__ __forceinline__ Accumulators multiply() const {
    Accumulators accumulators;
    finish_copies();
    __syncwarp();
#pragma unroll 2
    for (int k = 0; k < weight_stride_ - 8; k += 16) {
      accumulators.add_step(reinterpret_cast<const __half*>(patch_) + k, weight_stride_,
                            weights_ + k, weight_stride_);
    }
    __syncwarp();
    return accumulators;
  }

  __device__ __forceinline__ void write_patch(const float* patch, int first_row, int end,
                                              int first_column, const uint4* gates,
                                              uint32_t added) const {
    const int column = first_column + patch_column();
    float bias[8];
    read_eight(bias_ + column, bias);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int64_t place = place_of(first_row, end, first_column, pass);
      float values[8], other[8];
      read_eight(patch + patch_row(pass) * kPatchStride + patch_column(), values);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += bias[i];
      if ((added >> patch_row(pass) & 1) != 0) {
        unpack(__ldg(pieces_of(args_.addend) + place), other);
#pragma unroll
        for (int i = 0; i < 8; ++i) values[i] += addend_factor_ * other[i];
      }
      if (args_.activation == Activation::kRelu) {
#pragma unroll
        for (float& value : values) value = relu(value);
      }
      uint4 piece = pack_for(args_.result, column, values);
      if (args_.gate.data != nullptr) piece = gated(piece, gates[pass]);
      if (first_row + patch_row(pass) < end) pieces_of(args_.result)[place] = piece;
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
  float* const centres_;
  __half* const weights_;
  char* const patch_;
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
  block.start_strip(row, end);
  block.load_weights(blockIdx.y);
  for (; row < end; row += step) {
    block.prefetch(row + step, end);
    block.finish_strip(row, end);
    block.start_strip(row + step, end);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace point_linear

void point_linear_wmma(const PointLinearArgs& args) {
  namespace own = point_linear;
  const int warps = own::warps_that_fit(own::total_stride(args), args.result.stride, gpu_info());
  const int bytes = own::fixed_bytes(own::total_stride(args), args.result.stride) +
                    warps * own::patch_bytes(own::total_stride(args));
  const auto kernel = args.result.stride == 16   ? own::point_linear_wmma<16>
                      : args.result.stride == 64 ? own::point_linear_wmma<64>
                                                 : own::point_linear_wmma<128>;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(gpu_info().shared_bytes_per_block)));
  // One block to an SM. Large clouds of unequal sizes get several, so that the load evens out, and
  // so do narrow rows, of which one block has too few on their way.
  const int clouds = args.terms[0].weight.batch_stride != 0 ? args.segments.count : 1;
  const int64_t rows = args.segments.rows / clouds;
  int64_t shares = std::max(gpu_info().multiprocessors / clouds, 1);
  if ((clouds > 1 || own::total_stride(args) == 16) && rows > 2048 * shares) shares *= 4;
  const dim3 blocks(std::min(shares, ceil_div(rows, warps * own::kStripRows)), clouds);
  launch_pdl_in_graph("point_linear_wmma", kernel,
                      {blocks, dim3(32 * warps), static_cast<size_t>(bytes)}, args);
}

}  // namespace cuda
}  // namespace onecu
