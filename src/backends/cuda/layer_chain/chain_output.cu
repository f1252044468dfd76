// A block takes 64 channels, and strides over the rows. A thread takes four channels.
#include <algorithm>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/layer_chain/chain_output.h"
#include "backends/cuda/layer_chain/halves.cuh"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kOutputColumns = kSlab / 4, kOutputLanes = 32;
constexpr int kOutputThreads = kOutputColumns * kOutputLanes;

struct alignas(16) Four {
  float at[4];
};

// This thread's four channels of the matrices at a chain's end.
class OwnChannels {
 public:
  __device__ explicit OwnChannels(const ChainOutput& output)
      : first(blockIdx.x * kSlab + 4 * threadIdx.x), output_(output) {
#pragma unroll
    for (int i = 0; i < 4; ++i) maps[i] = exist() ? output.maps[first + i] : ActivationMap{};
  }

  __device__ bool exist() const { return first < output_.z.stride; }
  __device__ static int first_row() { return blockIdx.y * kOutputLanes + threadIdx.y; }
  __device__ static int row_step() { return gridDim.y * kOutputLanes; }
  __device__ int64_t stored_index(int64_t row) const { return row * output_.z.stride + first; }

  // A winner's value still has its place in it, which changes it by less than 2^-16.
  template <bool kPooled>
  __device__ Four z(int row) const {
    if (kPooled) return *reinterpret_cast<const Four*>(output_.winners + stored_index(row));
    const uint2 pairs = *reinterpret_cast<const uint2*>(output_.z.at(row, first));
    const float2 low = widened_pair(pairs.x), high = widened_pair(pairs.y);
    return {{low.x, low.y, high.x, high.y}};
  }

  // These two are for [rows, width].
  __device__ Four read(const float* matrix, int64_t row) const {
    const float* own = matrix + row * output_.width + first;
    if (is_whole(matrix)) return *reinterpret_cast<const Four*>(own);
    Four four;
#pragma unroll
    for (int i = 0; i < 4; ++i) four.at[i] = first + i < output_.width ? own[i] : 0;
    return four;
  }

  __device__ void write(float* matrix, int64_t row, const Four& four) const {
    float* own = matrix + row * output_.width + first;
    if (is_whole(matrix)) {
      *reinterpret_cast<Four*>(own) = four;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i < output_.width) own[i] = four.at[i];
    }
  }

  const int first;
  ActivationMap maps[4];

 private:
  __device__ bool is_whole(const float* matrix) const {
    return output_.width % 4 == 0 && first < output_.width &&
           reinterpret_cast<uintptr_t>(matrix) % 16 == 0;
  }

  const ChainOutput& output_;
};

template <bool kPooled>
__global__ void __launch_bounds__(kOutputThreads) write_rows(const ChainOutput output, float* y) {
  ptx::wait_for_earlier_kernels();
  const OwnChannels own(output);
#pragma unroll 2
  for (int row = own.first_row(); own.exist() && row < output.rows; row += own.row_step()) {
    Four values = own.z<kPooled>(row);
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = own.maps[i].activation(values.at[i]);
    own.write(y, row, values);
  }
}

// One for each block.
__global__ void __launch_bounds__(kOutputThreads)
    largest_gradients(const ChainOutput output, const float* dy, float* largest) {
  __shared__ float of_warps[kOutputThreads / 32];
  ptx::wait_for_earlier_kernels();
  const OwnChannels own(output);
  float found = 0;
#pragma unroll 4
  for (int row = own.first_row(); row < output.rows; row += own.row_step()) {
    const Four values = own.read(dy, row);
    for (const float value : values.at) found = fmaxf(found, fabsf(value));
  }
  const int thread = threadIdx.y * kOutputColumns + threadIdx.x;
  found = largest_in_warp(found);
  if (thread % 32 == 0) of_warps[thread / 32] = found;
  __syncthreads();
  if (thread != 0) return;
  for (const float other : of_warps) found = fmaxf(found, other);
  largest[blockIdx.y * gridDim.x + blockIdx.x] = found;
}

struct TakenGradient {
  Rows g;
  float *scale, *winners;
  PartialSums sums;
};

template <bool kPooled>
__global__ void __launch_bounds__(kOutputThreads)
    gate_rows(const ChainOutput output, const float* dy, const float* largest,
              const TakenGradient result) {
  __shared__ ChannelSums of_lanes[kOutputLanes][kSlab];
  ptx::wait_for_earlier_kernels();
  const OwnChannels own(output);
  const int thread = threadIdx.y * kOutputColumns + threadIdx.x;
  float scale = 1;
  if (!kPooled) {
    float found = 0;
#pragma unroll 8
    for (int i = thread % 32; i < gridDim.x * gridDim.y; i += 32) found = fmaxf(found, largest[i]);
    scale = gradient_scale_for(largest_in_warp(found));
    if (blockIdx.x + blockIdx.y + thread == 0) *result.scale = scale;
  }
  ChannelSums sums[4] = {};
#pragma unroll 2
  for (int row = own.first_row(); own.exist() && row < output.rows; row += own.row_step()) {
    const Four z = own.z<kPooled>(row);
    Four g = own.read(dy, row);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool passes = own.maps[i].passes(z.at[i]);
      const float gated = passes ? g.at[i] * scale : 0;
      sums[i].sum += gated, sums[i].product += passes ? gated * z.at[i] : 0;
      sums[i].largest = fmaxf(sums[i].largest, fabsf(gated));
      const uint32_t place = __float_as_uint(z.at[i]) & kPlaceBits;
      g.at[i] = kPooled ? __uint_as_float((__float_as_uint(gated) & ~kPlaceBits) | place) : gated;
    }
    if (kPooled) {
      *reinterpret_cast<Four*>(result.winners + own.stored_index(row)) = g;
    } else {
      *reinterpret_cast<uint2*>(result.g.at(row, own.first)) = {rounded_pair(g.at[0], g.at[1]),
                                                                rounded_pair(g.at[2], g.at[3])};
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) of_lanes[threadIdx.y][i * kOutputColumns + threadIdx.x] = sums[i];
  __syncthreads();
  const int channel = blockIdx.x * kSlab + thread % kOutputColumns * 4 + thread / kOutputColumns;
  if (thread >= kSlab || channel >= output.z.stride) return;
  ChannelSums total{};
  for (const auto& lane : of_lanes) {
    total.sum += lane[thread].sum, total.product += lane[thread].product;
    total.largest = fmaxf(total.largest, lane[thread].largest);
  }
  result.sums.at(channel, blockIdx.y) = total;
}

inline Grid output_grid(const ChainOutput& output) {
  const int64_t places = std::max(2 * gpu_info().multiprocessors / output.z.slabs(), 1);
  const dim3 blocks(output.z.slabs(), std::min(places, ceil_div(output.rows, kOutputLanes)));
  return {blocks, dim3(kOutputColumns, kOutputLanes), 0};
}

void write_output(const ChainOutput& output, float* y) {
  launch_pdl_in_graph("write_output",
                      output.winners != nullptr ? write_rows<true> : write_rows<false>,
                      output_grid(output), output, y);
}

int output_gradient_parts(const ChainOutput& output) { return output_grid(output).blocks.y; }

void take_output_gradient(const ChainOutput& output, const float* dy, const Rows& g, float* scale,
                          float* winners, const PartialSums& sums) {
  const Grid grid = output_grid(output);
  const bool is_pooled = output.winners != nullptr;
  const Tensor largest({grid.blocks.x * grid.blocks.y}, Device::kCuda);
  if (!is_pooled)
    launch_pdl_in_graph("largest_gradients", largest_gradients, grid, output, dy, largest.data());
  launch_pdl_in_graph("take_output_gradient", is_pooled ? gate_rows<true> : gate_rows<false>, grid,
                      output, dy, largest.data(), TakenGradient{g, scale, winners, sums});
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
