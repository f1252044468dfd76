// The fused point kernel for Hopper: fp16 operands, fp32 sums, one persistent block to each SM.
//
// A block holds 1,024 channels of the last layer, 256 KB, for the whole launch: half in registers
// and half in shared memory, since neither could hold it alone. Its two warpgroups take turns on
// the tensor cores, so that one's products run while the other does its scalar work. For each tile
// of 128 points, a warpgroup
//   - multiplies the tile's [128, 128] activations by its 512 channels, in eight slots of 64.
//     Channels are the rows of the product, so a thread keeps one running maximum a slot;
//   - between those turns, runs the small layers on its 64 points of the next tile. Each result
//     passes to the next layer in registers, and the last goes to the other of two tile buffers.
//
// The turns are the only barriers. What a warpgroup does before it passes a turn is visible to the
// other from its next turn on. A third warpgroup for the small layers would not fit: ptxas keeps
// wgmma operands out of a thread's first 24 registers.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/tile/ping_pong.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_tier {

constexpr int kThreads = 256;
constexpr int kTileRows = 128;
constexpr int kBlockChannels = 1024;

struct alignas(1024) Shared {
  char last_weight[8][2 * kSlabBytes];
  char tiles[2][2][2 * kSlabBytes];  // [buffer][64 columns][128 rows]
  char hidden_weights[kWgmmaMaxNarrowLayers + 2][kSlabBytes];
};
static_assert(sizeof(Shared) <= 227 * 1024, "a block has 227 KB of shared memory");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using ptx::MatrixDescriptor;

// The upper of this thread's two rows of a product.
__device__ __forceinline__ int own_row() {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
}

// All threads of the block together.
__device__ __forceinline__ void copy_slabs(const char* to, const void* from, int slabs) {
#pragma unroll 4
  for (int byte = threadIdx.x * 16; byte < slabs * kSlabBytes; byte += kThreads * 16) {
    ptx::copy_async(ptx::shared_address(to) + byte, static_cast<const char*>(from) + byte);
  }
}

// One warpgroup's share of every layer but the last.
class SmallLayers {
 public:
  __device__ SmallLayers(const PointMlpArgs& args, Shared& shared, int group)
      : args_(args), shared_(shared), group_(group) {}

  __device__ __forceinline__ void start_loading_weights(int cloud, bool also_shared_ones) const {
    const int first_values = args_.channels * kNarrowWidth;
    ptx::prefetch(args_.layers[0].weight_for<float>(cloud) +
                  min(8 * threadIdx.x, first_values - 1));
    for (int layer = 1; layer < args_.depth - 1; ++layer) {
      const PackedLayer& packed = args_.layers[layer];
      if (packed.cloud_stride == 0 && !also_shared_ones) continue;
      copy_slabs(shared_.hidden_weights[layer - 1], packed.weight_for<uint16_t>(cloud),
                 packed.out / 64);
    }
  }

  // The tile is the first 128 rows of `run`.
  __device__ __forceinline__ void locate_points(const CloudRun& run) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t row = min(run.begin + 64 * group_ + own_row() + 8 * i, run.end - 1);
      points_[i] = args_.points + row * args_.channels;
      ptx::prefetch(points_[i] + (threadIdx.x % 2 == 0 ? 0 : args_.channels - 1));
    }
  }

  // 16 of the first layer's 64 channels.
  __device__ __forceinline__ void run_first_layer(int cloud, int quarter) {
    const float* weight = args_.layers[0].weight_for<float>(cloud) + 16 * quarter;
    float sums[8];
    start_from_bias<8>(sums, args_.layers[0].bias + 16 * quarter);
    const auto add_channel = [&](int channel) {
      const float x[2] = {__ldg(points_[0] + channel), __ldg(points_[1] + channel)};
      if (quarter == 0 && !(is_finite(x[0]) && is_finite(x[1]))) largest_ = ~0U;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float2 w = own_columns(weight + channel * kNarrowWidth, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[4 * j + i] += x[i / 2] * (i % 2 == 0 ? w.x : w.y);
      }
    };
    int channel = 0;
#pragma unroll 1
    for (; channel + 3 <= args_.channels; channel += 3) {  // Three sets of loads in flight.
      add_channel(channel), add_channel(channel + 1), add_channel(channel + 2);
    }
#pragma unroll 1
    for (; channel < args_.channels; ++channel) add_channel(channel);
    rectify_into<4>(operand_ + 4 * quarter, sums);
  }

  __device__ __forceinline__ void run_hidden_layers(const PingPong& turns, int cloud, int buffer) {
#pragma unroll 1
    for (int layer = 1; layer < args_.depth - 2; ++layer) {
      // Half of these columns come from the next layer's weights, and are dropped. A shorter turn
      // would not cover the other warpgroup's scalar work, and ptxas would give its sums 32
      // registers of their own.
      float sums[64] = {};
      start_from_bias<32>(sums, args_.layers[layer].bias);
      multiply(turns, layer, sums);
      rectify_into<16>(operand_, sums);
    }
    float sums[64];
    start_from_bias<64>(sums, args_.layers[args_.depth - 2].bias);
    multiply(turns, args_.depth - 2, sums);
    const int lane = threadIdx.x % 32;
    const int row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      uint32_t pairs[4];
      rectify_into<4>(pairs, sums + 8 * step);
      const int piece = (2 * (step % 4) + lane / 16) ^ lane % 8;
      ptx::store_matrix(
          ptx::shared_address(shared_.tiles[buffer][step / 4]) + row * 128 + piece * 16, pairs);
    }
    ptx::publish_to_wgmma();
    // After ReLU, a half is infinite or NaN exactly when its bits reach 0x7c00.
    if (max(largest_ >> 16, largest_ & 0xffff) >= 0x7c00) report_not_finite(args_, cloud);
    largest_ = 0;
  }

 private:
  __device__ __forceinline__ void multiply(const PingPong& turns, int layer, float (&sums)[64]) {
    const auto weight =
        MatrixDescriptor::at(ptx::shared_address(shared_.hidden_weights[layer - 1]));
    ptx::pin_registers(sums);
    turns.multiply<4>(
        sums, [&](int step) { ptx::wgmma(sums, operand_ + 4 * step, weight + 32 * step, true); });
  }

  // This thread's two of the eight columns from 8 * j.
  __device__ static float2 own_columns(const float* row, int j) {
    return __ldg(reinterpret_cast<const float2*>(row) + threadIdx.x % 4 + 4 * j);
  }

  template <int kCount>
  __device__ __forceinline__ static void start_from_bias(float* sums, const float* bias) {
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j) {
      const float2 b = own_columns(bias, j);
      sums[4 * j] = sums[4 * j + 2] = b.x;
      sums[4 * j + 1] = sums[4 * j + 3] = b.y;
    }
  }

  template <int kPairs>
  __device__ __forceinline__ void rectify_into(uint32_t* pairs, const float* sums) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) pairs[i] = ptx::relu_to_halves(sums[2 * i], sums[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < kPairs; i += 2) largest_ = __vimax3_u16x2(largest_, pairs[i], pairs[i + 1]);
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const int group_;
  const float* points_[2] = {};
  uint32_t operand_[16] = {};  // The input of the next layer.
  uint32_t largest_ = 0;       // The greatest bits of the tile's activations, as a pair of halves.
};

// One warpgroup's share of the last layer. The block's slots go to the warpgroups alternately.
class LastLayer {
 public:
  static constexpr int kSlots = 8;
  static constexpr int kRegisterSlots = 4;
  static constexpr int kSteps = kWideWidth / 16;
  static_assert(2 * kSlots * 64 == kBlockChannels && 2 * 64 == kWgmmaWidthStep, "");

  __device__ __forceinline__ LastLayer(const PointMlpArgs& args, Shared& shared, int group)
      : args_(args), shared_(shared), group_(group) {
    const auto* weight = args.layers[args.depth - 1].weight_for<uint16_t>(0);
    weight += blockIdx.y * kBlockChannels * kWideWidth;
    // The registers' half passes through shared memory too, which takes it in whole lines.
    copy_slabs(shared.last_weight[0], weight, 4 * min(slots(), kRegisterSlots));
    ptx::wait_for_copies();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRegisterSlots * kSteps; ++i) {
      const int slot = i / kSteps, step = i % kSteps;
      const char* slab = shared.last_weight[2 * slot + group] + step / 4 * kSlabBytes;
      ptx::load_matrix(weights_[slot] + 4 * step, ptx::matrix_in_slab(slab, step % 4));
    }
    __syncthreads();
    copy_slabs(shared.last_weight[0], weight + 2 * kRegisterSlots * 64 * kWideWidth,
               4 * (slots() - kRegisterSlots));
#pragma unroll
    for (float& maximum : maxima_) maximum = -INFINITY;
  }

  __device__ int slots() const {
    const int left =
        args_.layers[args_.depth - 1].out - static_cast<int>(blockIdx.y) * kBlockChannels;
    return min(left, kBlockChannels) / kWgmmaWidthStep;
  }

  __device__ __forceinline__ void run_slot(const PingPong& turns, int slot, int buffer) {
    const auto tile = MatrixDescriptor::at(ptx::shared_address(shared_.tiles[buffer]));
    float sums[64] = {};  // Never read, but undefined ones would hold their registers throughout.
    turns.multiply<kSteps>(sums, [&](int step) {
      const MatrixDescriptor points = tile + (step / 4 * 2 * kSlabBytes + step % 4 * 32);
      if (slot < kRegisterSlots) {
        ptx::wgmma(sums, weights_[slot % kRegisterSlots] + 4 * step, points, step > 0);
      } else {
        const auto weight = MatrixDescriptor::at(
            ptx::shared_address(shared_.last_weight[2 * (slot - kRegisterSlots) + group_]));
        ptx::wgmma(sums, weight + (step / 4 * kSlabBytes + step % 4 * 32), points, step > 0);
      }
    });
#pragma unroll
    for (int i = 4; i < 64; ++i) sums[i % 4] = fmaxf(sums[i % 4], sums[i]);
    const float upper = fmaxf(sums[0], sums[1]);
    const float lower = fmaxf(sums[2], sums[3]);
    // Even lanes keep the upper row and odd lanes the lower, which halves the registers.
    const bool odd = threadIdx.x % 2 == 1;
    const float neighbours = __shfl_xor_sync(~0U, odd ? upper : lower, 1);
    maxima_[slot] = fmaxf(fmaxf(maxima_[slot], odd ? lower : upper), neighbours);
  }

  // Hands over the maxima of `cloud`, and starts afresh.
  __device__ __forceinline__ void flush(int cloud) {
    // Of four lanes, two go on with an even slot and two with the next.
    const int second = threadIdx.x % 4 / 2;
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2) {
      const float own = second ? maxima_[slot + 1] : maxima_[slot];
      const float other = __shfl_xor_sync(~0U, second ? maxima_[slot] : maxima_[slot + 1], 2);
      merge_maximum(args_, cloud, first_channel(slot + second) + own_row() + threadIdx.x % 2 * 8,
                    fmaxf(own, other));
      maxima_[slot] = maxima_[slot + 1] = -INFINITY;
    }
  }

 private:
  __device__ int first_channel(int slot) const {
    return blockIdx.y * kBlockChannels + (2 * slot + group_) * 64;
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const int group_;
  uint32_t weights_[kRegisterSlots][4 * kSteps];
  float maxima_[kSlots];
};
#endif

__global__ void __launch_bounds__(kThreads, 1) point_mlp_max_wgmma(const PointMlpArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_shared[];
  // The shuffle tells the compiler that a warp agrees on this, so descriptors stay uniform.
  const int group = __shfl_sync(~0U, threadIdx.x / 128, 0);
  SmallLayers small(args, wgmma_shared[0], group);
  LastLayer last(args, wgmma_shared[0], group);
  ptx::wait_for_earlier_kernels();
  // Or each step of the search for the first cloud, and each bias, would wait for L2.
  ptx::prefetch(args.segments.offsets + min(4 * threadIdx.x, args.segments.count));
  for (int layer = 0; layer < args.depth - 1; ++layer) {
    ptx::prefetch(args.layers[layer].bias + 8 * threadIdx.x % args.layers[layer].out);
  }
  CloudRuns<kTileRows> runs(args.segments);
  CloudRun next;  // Its first tile is the one being prepared.
  if (!runs.next(args.segments, next)) return ptx::wait_for_copies();
  const PingPong turns(group);

  int cloud = -1;  // Of the tile being multiplied. In the first round there is none.
  for (int buffer = 0; cloud >= 0 || next.cloud >= 0; buffer ^= 1) {
    const bool preparing = next.cloud >= 0;
    const bool loading = preparing && next.cloud != cloud;
    const int slots = cloud >= 0 ? last.slots() : 0;
    // The turns of slots 0, 6 and 7 are taken even with nothing to multiply. After the first, the
    // other warpgroup is done with the hidden weights. After the second, it is done with the other
    // buffer and its part of the new weights is in. After the third, its half of the tile is in.
#pragma unroll
    for (int slot = 0; slot < LastLayer::kSlots; ++slot) {
      if (slot < slots) {
        last.run_slot(turns, slot, buffer);
      } else if (slot == 0 || slot >= 6) {
        turns.take();
        turns.pass();
      }
      if (!preparing) continue;
      if (slot == 0) small.locate_points(next);
      if (slot == 0 && loading) small.start_loading_weights(next.cloud, cloud < 0);
      if (slot >= 2 && slot < 6) small.run_first_layer(next.cloud, slot - 2);
      if (slot == 5 && loading) {
        ptx::wait_for_copies();
        ptx::publish_to_wgmma();
      }
      if (slot == 6) small.run_hidden_layers(turns, next.cloud, buffer ^ 1);
    }
    if (cloud >= 0 && cloud != next.cloud) last.flush(cloud);
    cloud = next.cloud;
    next.begin += kTileRows;
    if (next.begin >= next.end && !runs.next(args.segments, next)) next.cloud = -1;
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

void launch(const PointMlpArgs& args) {
  ONECU_CUDA_CALL(cudaFuncSetAttribute(
      point_mlp_max_wgmma, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  const dim3 blocks(CloudRuns<kTileRows>::useful_blocks(args.segments, gpu_info().multiprocessors),
                    ceil_div(args.width, kBlockChannels));
  launch_pdl("point_mlp_max_wgmma", point_mlp_max_wgmma, {blocks, kThreads, sizeof(Shared)}, args);
}

}  // namespace wgmma_tier

void point_mlp_max_wgmma(const PointMlpArgs& args) { wgmma_tier::launch(args); }

}  // namespace cuda
}  // namespace onecu
