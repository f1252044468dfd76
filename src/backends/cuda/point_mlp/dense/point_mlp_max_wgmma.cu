// The fused point kernel for Hopper, with fp16 operands and fp32 accumulators. It is persistent,
// with one block on each SM.
//
// A block holds 1,024 channels of the last layer's weight, 256 KB, for the whole launch. Half is in
// registers and half in shared memory, since neither could hold it alone. The block's two
// warpgroups run a ping-pong schedule, so that one's products overlap the other's epilogue. For
// each tile of 128 points, a warpgroup does two things:
//
//   - It multiplies the tile's [128, 128] activations by its 512 channels, in eight slots of 64.
//     Channels are the rows of the product, so a thread keeps one running maximum for each slot.
//   - Between those slots, it runs the small layers on its 64 points of the next tile. Each result
//     passes to the next layer in registers, and the last goes to the other of two tile buffers.
//
// The ping-pong's barriers are the only ones in the loop. A third warpgroup for the small layers
// would not fit, because ptxas keeps wgmma operands out of a thread's first 24 registers.
//
// It has its own mainloop because the weights stay on the SM and no activation leaves it. On an
// H100, 3-64-128-1024 on 64 x 16,384 points takes 0.43 ms, and 1.15 ms as three HalfLinear layers.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/prefetch.cuh"
#include "backends/cuda/tile/half_pairs.cuh"
#include "backends/cuda/tile/lanes.cuh"
#include "backends/cuda/tile/ping_pong.cuh"
#include "backends/cuda/tile/swizzle.cuh"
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

// All threads of the block must call this.
__device__ __forceinline__ void copy_slabs(const char* to, const void* from, int slabs) {
#pragma unroll 4
  for (int byte = threadIdx.x * 16; byte < slabs * kSlabBytes; byte += kThreads * 16) {
    ptx::cp_async(ptx::shared_address(to) + byte, static_cast<const char*>(from) + byte);
  }
}

// One warpgroup's share of every layer but the last.
class SmallLayers {
 public:
  __device__ SmallLayers(const PointMlpArgs& args, Shared& shared, int warpgroup)
      : args_(args), shared_(shared), warpgroup_(warpgroup) {}

  __device__ __forceinline__ void start_loading_weights(int cloud, bool also_shared_ones) const {
    const int first_values = args_.channels * kNarrowWidth;
    ptx::prefetch_to_l1(args_.layers[0].weight_for<float>(cloud) +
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
      const int64_t row = min(run.begin + 64 * warpgroup_ + wgmma_row() + 8 * i, run.end - 1);
      points_[i] = args_.points + row * args_.channels;
      ptx::prefetch_to_l1(points_[i] + (threadIdx.x % 2 == 0 ? 0 : args_.channels - 1));
    }
  }

  // 16 of the first layer's 64 channels.
  __device__ __forceinline__ void run_first_layer(int cloud, int quarter) {
    const float* weight = args_.layers[0].weight_for<float>(cloud) + 16 * quarter;
    float accumulators[8];
    start_from_bias<8>(accumulators, args_.layers[0].bias + 16 * quarter);
    const auto add_channel = [&](int channel) {
      const float x[2] = {__ldg(points_[0] + channel), __ldg(points_[1] + channel)};
      if (quarter == 0 && !(is_finite(x[0]) && is_finite(x[1]))) largest_ = ~0U;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float2 w = own_columns(weight + channel * kNarrowWidth, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) accumulators[4 * j + i] += x[i / 2] * (i % 2 == 0 ? w.x : w.y);
      }
    };
    int channel = 0;
#pragma unroll 1
    for (; channel + 3 <= args_.channels; channel += 3) {  // Three sets of loads in flight.
      add_channel(channel), add_channel(channel + 1), add_channel(channel + 2);
    }
#pragma unroll 1
    for (; channel < args_.channels; ++channel) add_channel(channel);
    relu_into<4>(operand_ + 4 * quarter, accumulators);
  }

  __device__ __forceinline__ void run_hidden_layers(const PingPong& ping_pong, int cloud,
                                                    int buffer) {
#pragma unroll 1
    for (int layer = 1; layer < args_.depth - 2; ++layer) {
      // This layer has 64 outputs, but the product has 128 columns. The others come from the next
      // layer's weights, and are dropped. A narrower product would be too short to hide the other
      // warpgroup's epilogue, and ptxas would give it 32 more registers.
      float accumulators[64] = {};
      start_from_bias<32>(accumulators, args_.layers[layer].bias);
      multiply(ping_pong, layer, accumulators);
      relu_into<16>(operand_, accumulators);
    }
    float accumulators[64];
    start_from_bias<64>(accumulators, args_.layers[args_.depth - 2].bias);
    multiply(ping_pong, args_.depth - 2, accumulators);
    const int lane = threadIdx.x % 32;
    const int row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      uint32_t pairs[4];
      relu_into<4>(pairs, accumulators + 8 * step);
      const int piece = (2 * (step % 4) + lane / 16) ^ lane % 8;
      ptx::stmatrix(ptx::shared_address(shared_.tiles[buffer][step / 4]) + row * 128 + piece * 16,
                    pairs);
    }
    ptx::fence_proxy_async();
    // After ReLU, a half is infinite or NaN exactly when its bits reach those of infinity.
    if (max(largest_ >> 16, largest_ & 0xffff) >= half_pair::kInfinityBits)
      report_not_finite(args_, cloud);
    largest_ = 0;
  }

 private:
  __device__ __forceinline__ void multiply(const PingPong& ping_pong, int layer,
                                           float (&accumulators)[64]) {
    const auto weight =
        MatrixDescriptor::at(ptx::shared_address(shared_.hidden_weights[layer - 1]));
    ptx::pin_registers(accumulators);
    ping_pong.multiply<4>(accumulators, [&](int step) {
      ptx::wgmma(accumulators, operand_ + 4 * step, weight + 32 * step, true);
    });
  }

  // This thread's two of the eight columns from 8 * j.
  __device__ static float2 own_columns(const float* row, int j) {
    return __ldg(reinterpret_cast<const float2*>(row) + threadIdx.x % 4 + 4 * j);
  }

  template <int kCount>
  __device__ __forceinline__ static void start_from_bias(float* accumulators, const float* bias) {
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j) {
      const float2 b = own_columns(bias, j);
      accumulators[4 * j] = accumulators[4 * j + 2] = b.x;
      accumulators[4 * j + 1] = accumulators[4 * j + 3] = b.y;
    }
  }

  template <int kPairs>
  __device__ __forceinline__ void relu_into(uint32_t* pairs, const float* accumulators) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      pairs[i] = ptx::relu_to_halves(accumulators[2 * i], accumulators[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < kPairs; i += 2) largest_ = __vimax3_u16x2(largest_, pairs[i], pairs[i + 1]);
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const int warpgroup_;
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

  __device__ __forceinline__ LastLayer(const PointMlpArgs& args, Shared& shared, int warpgroup)
      : args_(args), shared_(shared), warpgroup_(warpgroup) {
    const auto* weight = args.layers[args.depth - 1].weight_for<uint16_t>(0);
    weight += blockIdx.y * kBlockChannels * kWideWidth;
    // The registers' half passes through shared memory too, which takes it in whole lines.
    copy_slabs(shared.last_weight[0], weight, 4 * min(slots(), kRegisterSlots));
    ptx::cp_async_wait_all();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRegisterSlots * kSteps; ++i) {
      const int slot = i / kSteps, step = i % kSteps;
      const char* slab = shared.last_weight[2 * slot + warpgroup] + step / 4 * kSlabBytes;
      ptx::ldmatrix(weights_[slot] + 4 * step, fragment_in_slab(slab, step % 4));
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

  __device__ __forceinline__ void run_slot(const PingPong& ping_pong, int slot, int buffer) {
    const auto tile = MatrixDescriptor::at(ptx::shared_address(shared_.tiles[buffer]));
    // The zeros are never read. Left undefined, the registers would stay reserved for the whole
    // loop.
    float accumulators[64] = {};
    ping_pong.multiply<kSteps>(accumulators, [&](int step) {
      const MatrixDescriptor points = tile + (step / 4 * 2 * kSlabBytes + step % 4 * 32);
      if (slot < kRegisterSlots) {
        ptx::wgmma(accumulators, weights_[slot % kRegisterSlots] + 4 * step, points, step > 0);
      } else {
        const auto weight = MatrixDescriptor::at(
            ptx::shared_address(shared_.last_weight[2 * (slot - kRegisterSlots) + warpgroup_]));
        ptx::wgmma(accumulators, weight + (step / 4 * kSlabBytes + step % 4 * 32), points,
                   step > 0);
      }
    });
#pragma unroll
    for (int i = 4; i < 64; ++i) accumulators[i % 4] = fmaxf(accumulators[i % 4], accumulators[i]);
    const float upper = fmaxf(accumulators[0], accumulators[1]);
    const float lower = fmaxf(accumulators[2], accumulators[3]);
    // Even lanes keep the upper row and odd lanes the lower, which halves the registers.
    const bool odd = threadIdx.x % 2 == 1;
    const float neighbours = __shfl_xor_sync(~0U, odd ? upper : lower, 1);
    maxima_[slot] = fmaxf(fmaxf(maxima_[slot], odd ? lower : upper), neighbours);
  }

  // Merges the running maxima into those of `cloud`, and resets them.
  __device__ __forceinline__ void flush(int cloud) {
    // Of the four lanes that share a row, two finish an even slot and two the odd one after it.
    const int second = threadIdx.x % 4 / 2;
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2) {
      const float own = second ? maxima_[slot + 1] : maxima_[slot];
      const float other = __shfl_xor_sync(~0U, second ? maxima_[slot] : maxima_[slot + 1], 2);
      merge_maximum(args_, cloud, first_channel(slot + second) + wgmma_row() + threadIdx.x % 2 * 8,
                    fmaxf(own, other));
      maxima_[slot] = maxima_[slot + 1] = -INFINITY;
    }
  }

 private:
  __device__ int first_channel(int slot) const {
    return blockIdx.y * kBlockChannels + (2 * slot + warpgroup_) * 64;
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const int warpgroup_;
  uint32_t weights_[kRegisterSlots][4 * kSteps];
  float maxima_[kSlots];
};
#endif

__global__ void __launch_bounds__(kThreads, 1) point_mlp_max_wgmma(const PointMlpArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_shared[];
  if (args.condition != nullptr) ptx::wait_for_earlier_kernels();
  if (is_called_off(args)) return;
  const int warpgroup = warpgroup_index();
  SmallLayers small_layers(args, wgmma_shared[0], warpgroup);
  LastLayer last_layer(args, wgmma_shared[0], warpgroup);
  ptx::wait_for_earlier_kernels();
  // Without these, each step of the search for the first cloud, and each bias, would wait for L2.
  ptx::prefetch_to_l1(args.segments.offsets + min(4 * threadIdx.x, args.segments.count));
  for (int layer = 0; layer < args.depth - 1; ++layer) {
    ptx::prefetch_to_l1(args.layers[layer].bias + 8 * threadIdx.x % args.layers[layer].out);
  }
  CloudRuns<kTileRows> runs(args.segments);
  CloudRun next;  // Its first tile is the one being prepared.
  if (!runs.next(args.segments, next)) return ptx::cp_async_wait_all();
  const PingPong ping_pong(warpgroup);

  int cloud = -1;  // Of the tile being multiplied. In the first round there is none.
  for (int buffer = 0; cloud >= 0 || next.cloud >= 0; buffer ^= 1) {
    const bool preparing = next.cloud >= 0;
    const bool loading = preparing && next.cloud != cloud;
    const int slots = cloud >= 0 ? last_layer.slots() : 0;
    // Slots 0, 6 and 7 acquire and release even with nothing to multiply, because they are also
    // barriers. After slot 0, the other warpgroup no longer reads the hidden weights. After slot 6,
    // it no longer reads the other tile buffer, and its part of any new weights has arrived. After
    // slot 7, it has written its half of the next tile.
#pragma unroll
    for (int slot = 0; slot < LastLayer::kSlots; ++slot) {
      if (slot < slots) {
        last_layer.run_slot(ping_pong, slot, buffer);
      } else if (slot == 0 || slot >= 6) {
        ping_pong.acquire();
        ping_pong.release();
      }
      if (!preparing) continue;
      if (slot == 0) small_layers.locate_points(next);
      if (slot == 0 && loading) small_layers.start_loading_weights(next.cloud, cloud < 0);
      if (slot >= 2 && slot < 6) small_layers.run_first_layer(next.cloud, slot - 2);
      if (slot == 5 && loading) {
        ptx::cp_async_wait_all();
        ptx::fence_proxy_async();
      }
      if (slot == 6) small_layers.run_hidden_layers(ping_pong, next.cloud, buffer ^ 1);
    }
    if (cloud >= 0 && cloud != next.cloud) last_layer.flush(cloud);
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
