// The fused point kernel for Hopper: fp16 operands, fp32 sums, one persistent block to each SM.
//
// A block holds 1,024 channels of the last layer, 256 KB, for the whole launch: half in registers
// and half in shared memory, since neither could hold it alone. It has three warpgroups.
//   - The producer runs the small layers on 128 points, passing each result to the next layer in
//     registers, and leaves a [128 points, 128] tile in one of two shared buffers.
//   - Two consumers multiply the tile by 512 channels each, 64 at a time. Channels are the rows of
//     the product, so a thread needs one running maximum for each 64. They take turns: one finds
//     its maxima while the other's products run.
#include "backends/cuda/cloud_runs.cuh"
#include "backends/cuda/point_mlp_max_wgmma.h"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/wgmma.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_tier {

constexpr int kGroupThreads = 128;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kTileRows = 128;
constexpr int kBlockChannels = 1024;

// A slab is 64 rows of 64 halves, the unit of PackOrder::kSwizzled.
constexpr int kSlabBytes = 64 * 64 * 2;
struct alignas(1024) Shared {
  char last_weight[8][2 * kSlabBytes];
  char tiles[2][2][2 * kSlabBytes];  // [buffer][64 columns][128 rows]
  char hidden_weights[kWgmmaMaxNarrowLayers + 2][kSlabBytes];
  int tile_cloud[2];  // -1 after the last tile.
};
static_assert(sizeof(Shared) <= 227 * 1024, "a block has 227 KB of shared memory");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using ptx::MatrixDescriptor;

// A slot is 64 channels. The block's slots go to the two consumers alternately.
constexpr int kSlots = 8;
constexpr int kRegisterSlots = 4;
constexpr int kSteps = kWideWidth / 16;
static_assert(2 * kSlots * 64 == kBlockChannels && 2 * 64 == kWgmmaWidthStep, "");

constexpr int kConsumerRegisters = 216;  // 128 of weights, 64 of sums, 8 of maxima.
constexpr int kProducerRegisters = 72;
static_assert(2 * kConsumerRegisters + kProducerRegisters == 3 * 168, "the launch gives 168 each");

enum Barrier {
  kTileFull = 1,  // + 2 * buffer + consumer
  kTileFree = 5,  // + buffer
  kTurn = 7,      // + consumer
  kProducerOnly = 9,
};

// Of 16 columns within rows that are stored as two halves, `half_bytes` apart.
__device__ constexpr int step_offset(int step, int half_bytes) {
  return step / 4 * half_bytes + step % 4 * 32;
}

__device__ __forceinline__ void copy_slabs(uint32_t to, const void* from, int slabs) {
  for (int byte = threadIdx.x % kGroupThreads * 16; byte < slabs * kSlabBytes;
       byte += kGroupThreads * 16) {
    ptx::copy_async(to + byte, static_cast<const char*>(from) + byte);
  }
}

class Producer {
 public:
  __device__ Producer(const PointMlpArgs& args, Shared& shared) : args_(args), shared_(shared) {}

  __device__ __forceinline__ void run() {
    CloudRuns<kTileRows> runs(args_.segments);
    CloudRun run;
    int tiles = 0;
    while (runs.next(args_.segments, run)) {
      load_hidden_weights(run.cloud, tiles == 0);
      for (int row = run.begin; row < run.end; row += kTileRows, ++tiles) {
        const int ahead = min(row + kTileRows + static_cast<int>(threadIdx.x % kTileRows),
                              static_cast<int>(args_.segments.rows) - 1);
        ptx::prefetch(args_.points + static_cast<int64_t>(ahead) * args_.channels);
#pragma unroll 1
        for (int half = 0; half < 2; ++half) {
          run_narrow_layers(run, row + 64 * half);
          if (half == 0) acquire(tiles);
          run_wide_layer(tiles % 2, half);
        }
        publish(tiles % 2, run.cloud);
      }
      // After ReLU, a half is infinite or NaN exactly when its bits reach 0x7c00.
      if (__vcmpgeu2(largest_, 0x7c007c00) != 0) report_not_finite(args_, run.cloud);
      largest_ = 0;
    }
    acquire(tiles);
    publish(tiles % 2, -1);
    acquire(tiles + 1);  // Leaves no barrier half complete.
  }

 private:
  __device__ __forceinline__ void load_hidden_weights(int cloud, bool first) {
    ptx::barrier_wait(kProducerOnly, kGroupThreads);
    for (int layer = 1; layer < args_.depth - 1; ++layer) {
      const PackedLayer& packed = args_.layers[layer];
      if (!first && packed.cloud_stride == 0) continue;
      copy_slabs(ptx::shared_address(shared_.hidden_weights[layer - 1]),
                 packed.weight_for<uint16_t>(cloud), packed.out / 64);
    }
    ptx::wait_for_copies();
    ptx::publish_to_wgmma();
    ptx::barrier_wait(kProducerOnly, kGroupThreads);
  }

  __device__ __forceinline__ void acquire(int tile) {
    if (tile >= 2) ptx::barrier_wait(kTileFree + tile % 2, kThreads);
  }

  __device__ __forceinline__ void publish(int buffer, int cloud) {
    if (threadIdx.x % kGroupThreads == 0) shared_.tile_cloud[buffer] = cloud;
    ptx::publish_to_wgmma();
    ptx::barrier_arrive(kTileFull + 2 * buffer, 2 * kGroupThreads);
    ptx::barrier_arrive(kTileFull + 2 * buffer + 1, 2 * kGroupThreads);
  }

  // Leaves the input of the 64 to 128 layer, for 64 points, in operand_.
  __device__ __forceinline__ void run_narrow_layers(const CloudRun& run, int first_row) {
    const int row = first_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    const float* upper = args_.points + static_cast<int64_t>(min(row, run.end - 1)) * args_.channels;
    const float* lower =
        args_.points + static_cast<int64_t>(min(row + 8, run.end - 1)) * args_.channels;
    const float* weight = args_.layers[0].weight_for<float>(run.cloud);
    start_from_bias(args_.layers[0].bias);
#pragma unroll 1
    for (int channel = 0; channel < args_.channels; ++channel) {
      const float x[2] = {__ldg(upper + channel), __ldg(lower + channel)};
      if (!is_finite(x[0]) || !is_finite(x[1])) largest_ = ~0U;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float2 w = own_columns(weight + channel * kNarrowWidth, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums_[4 * j + i] += x[i / 2] * (i % 2 == 0 ? w.x : w.y);
      }
    }
    rectify_into<16>(operand_, sums_);
#pragma unroll 1
    for (int layer = 1; layer < args_.depth - 2; ++layer) {
      multiply(layer - 1, args_.layers[layer].bias);
      rectify_into<16>(operand_, sums_);
    }
  }

  __device__ __forceinline__ void run_wide_layer(int buffer, int half) {
    const int layer = args_.depth - 2;
    const int lane = threadIdx.x % 32;
    const int row = 64 * half + threadIdx.x / 32 % 4 * 16 + lane % 16;
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      multiply(layer - 1 + part, args_.layers[layer].bias + 64 * part);
      const uint32_t row_address = ptx::shared_address(shared_.tiles[buffer][part]) + row * 128;
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        uint32_t pairs[4];
        rectify_into<4>(pairs, sums_ + 8 * step);
        ptx::store_matrix(row_address + ((2 * step + lane / 16) ^ lane % 8) * 16, pairs);
      }
    }
  }

  __device__ __forceinline__ void multiply(int slab, const float* bias) {
    const auto weight = MatrixDescriptor::at(ptx::shared_address(shared_.hidden_weights[slab]));
    start_from_bias(bias);
    ptx::pin_registers(sums_);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      ptx::wgmma(sums_, operand_ + 4 * step, weight + 32 * step, true);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait(sums_);
  }

  // This thread's two of the eight columns from 8 * j.
  __device__ static float2 own_columns(const float* row, int j) {
    return __ldg(reinterpret_cast<const float2*>(row) + threadIdx.x % 4 + 4 * j);
  }

  __device__ __forceinline__ void start_from_bias(const float* bias) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float2 b = own_columns(bias, j);
      sums_[4 * j] = sums_[4 * j + 2] = b.x;
      sums_[4 * j + 1] = sums_[4 * j + 3] = b.y;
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
  float sums_[32];
  uint32_t operand_[16];
  uint32_t largest_ = 0;  // The greatest bits of any activation of this run, as a pair of halves.
};

class Consumer {
 public:
  __device__ Consumer(const PointMlpArgs& args, Shared& shared, int index)
      : args_(args),
        shared_(shared),
        index_(index),
        slots_(min(args.layers[args.depth - 1].out - static_cast<int>(blockIdx.y) * kBlockChannels,
                   kBlockChannels) /
               kWgmmaWidthStep) {}

  __device__ __forceinline__ void run() {
    load_weights();
    if (index_ == 1) ptx::barrier_arrive(kTurn, 2 * kGroupThreads);
    int cloud = -1;
    for (int buffer = 0;; buffer ^= 1) {
      ptx::barrier_wait(kTileFull + 2 * buffer + index_, 2 * kGroupThreads);
      const int tile_cloud = __shfl_sync(~0U, shared_.tile_cloud[buffer], 0);
      if (tile_cloud != cloud) flush(cloud);
      cloud = tile_cloud;
      if (cloud < 0) break;
      const auto tile = MatrixDescriptor::at(ptx::shared_address(shared_.tiles[buffer]));
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (slot < slots_) run_slot(slot, tile);
      }
      ptx::barrier_arrive(kTileFree + buffer, kThreads);
    }
    if (index_ == 0) ptx::barrier_wait(kTurn, 2 * kGroupThreads);
  }

 private:
  __device__ int first_channel(int slot) const {
    return blockIdx.y * kBlockChannels + (2 * slot + index_) * 64;
  }

  // The upper of this thread's two rows of a product.
  __device__ static int own_row() { return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4; }

  __device__ uint32_t shared_slot(int slot) const {
    return ptx::shared_address(shared_.last_weight[2 * (slot - kRegisterSlots) + index_]);
  }

  __device__ __forceinline__ void load_weights() {
    const PackLayout layout{PackOrder::kSwizzled, kWideWidth, 64, 0};
    const auto* weight = static_cast<const uint16_t*>(args_.layers[args_.depth - 1].weight);
    for (int slot = kRegisterSlots; slot < slots_; ++slot) {
      copy_slabs(shared_slot(slot), weight + first_channel(slot) * kWideWidth, 2);
    }
#pragma unroll
    for (int slot = 0; slot < kRegisterSlots; ++slot) {
      const uint16_t* rows = weight + first_channel(min(slot, slots_ - 1)) * kWideWidth;
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) {
        const int index = layout.index(own_row() + i % 2 * 8, i / 2 * 8 + threadIdx.x % 4 * 2);
        weights_[slot][i] = __ldg(reinterpret_cast<const uint32_t*>(rows + index));
      }
    }
    ptx::wait_for_copies();
    ptx::publish_to_wgmma();
  }

  __device__ __forceinline__ void run_slot(int slot, MatrixDescriptor tile) {
    float sums[64];
#ifndef NO_TURNS
    ptx::barrier_wait(kTurn + index_, 2 * kGroupThreads);
#endif
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const MatrixDescriptor points = tile + step_offset(step, 2 * kSlabBytes);
      if (slot < kRegisterSlots) {
        ptx::wgmma(sums, weights_[slot % kRegisterSlots] + 4 * step, points, step > 0);
      } else {
        const auto weight = MatrixDescriptor::at(shared_slot(slot));
        ptx::wgmma(sums, weight + step_offset(step, kSlabBytes), points, step > 0);
      }
#ifdef TURN_STEP
      if (step == TURN_STEP) ptx::barrier_arrive(kTurn + 1 - index_, 2 * kGroupThreads);
#endif
    }
    ptx::wgmma_commit();
#if !defined(NO_TURNS) && !defined(TURN_STEP)
    ptx::barrier_arrive(kTurn + 1 - index_, 2 * kGroupThreads);
#endif
    ptx::wgmma_wait(sums);

#pragma unroll
    for (int i = 4; i < 64; ++i) sums[i % 4] = fmaxf(sums[i % 4], sums[i]);
    const float upper = fmaxf(sums[0], sums[1]);
    const float lower = fmaxf(sums[2], sums[3]);
    // Even lanes keep the upper row and odd lanes the lower, which halves the registers.
    const bool odd = threadIdx.x % 2 == 1;
    const float neighbours = __shfl_xor_sync(~0U, odd ? upper : lower, 1);
    maxima_[slot] = fmaxf(fmaxf(maxima_[slot], odd ? lower : upper), neighbours);
  }

  // Hands over the maxima of `cloud`, if there is one, and starts afresh.
  __device__ __forceinline__ void flush(int cloud) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float maximum = fmaxf(maxima_[slot], __shfl_xor_sync(~0U, maxima_[slot], 2));
      if (cloud >= 0 && threadIdx.x % 4 < 2) {
        merge_maximum(args_, cloud, first_channel(slot) + own_row() + threadIdx.x % 2 * 8, maximum);
      }
      maxima_[slot] = -INFINITY;
    }
  }

  const PointMlpArgs& args_;
  Shared& shared_;
  const int index_;
  const int slots_;
  uint32_t weights_[kRegisterSlots][4 * kSteps];
  float maxima_[kSlots] = {};
};
#endif

__global__ void __launch_bounds__(kThreads, 1) point_mlp_max_wgmma(const PointMlpArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_shared[];
  // The shuffle tells the compiler that a warp agrees on this, so descriptors stay uniform.
  const int group = __shfl_sync(~0U, threadIdx.x / kGroupThreads, 0);
  if (group == 2) {
    ptx::lower_register_limit<kProducerRegisters>();
    Producer(args, wgmma_shared[0]).run();
  } else {
    ptx::raise_register_limit<kConsumerRegisters>();
    Consumer(args, wgmma_shared[0], group).run();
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
  point_mlp_max_wgmma<<<blocks, kThreads, sizeof(Shared), current_stream()>>>(args);
  check_launch("point_mlp_max_wgmma");
}

}  // namespace wgmma_tier

void point_mlp_max_wgmma(const PointMlpArgs& args) { wgmma_tier::launch(args); }

}  // namespace cuda
}  // namespace onecu
