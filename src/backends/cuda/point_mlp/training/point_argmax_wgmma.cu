// point_argmax on Hopper. A block's two warpgroups each hold the weights of 128 channels in
// registers. Both pass over the same points, 128 at a time, through five buffers of shared memory,
// on a ping-pong schedule. In the epilogue, the low bits of each accumulator are replaced by its
// place in the thread's row, so that a plain maximum also finds the place.
//
// It has its own mainloop because the weights are loaded only once. On an H100, 128 to 1024
// channels on 32 x 16,384 points take about 0.2 ms, and 0.40 ms with HalfLinear, which finds only
// the maximum.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_argmax_wgmma.h"
#include "backends/cuda/ptx/bit_logic.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/tile/lanes.cuh"
#include "backends/cuda/tile/ping_pong.cuh"

namespace onecu {
namespace cuda {
namespace hopper_argmax {

constexpr int kThreads = 256;
constexpr int kBlockChannels = 256;
constexpr int kTileRows = 128;
constexpr int kTileBytes = kTileRows * kMaxHalfWidth * sizeof(__half);
constexpr int kAhead = 3;  // Tiles that are on their way.
constexpr int kBuffers = kAhead + 2;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kSteps = kMaxHalfWidth / 16;
constexpr int kSlabBytes = kTileBytes / 2;  // 64 columns.

// The block's tiles in order. A tile is the first rows of a CloudRun; after the last, `cloud` is
// -1.
class Tiles {
 public:
  __device__ explicit Tiles(const Segments& segments) : segments_(segments), runs_(segments) {}

  __device__ CloudRun next() {
    rest_.begin += kTileRows;
    if (rest_.begin >= rest_.end && !runs_.next(segments_, rest_)) rest_ = {-1, 0, 0};
    return rest_;
  }

 private:
  const Segments& segments_;
  CloudRuns<kTileRows> runs_;
  CloudRun rest_{};
};

// Rows past the end repeat the last one, and columns past the stride are zeros.
__device__ __forceinline__ void start_copy(const HalfRows& x, const CloudRun& tile, char* buffer) {
  if (tile.cloud < 0) return;
  const int piece = threadIdx.x % 16;
  const int first = threadIdx.x / 16;
  char* own = buffer + piece / 8 * kSlabBytes + first * 128 + (piece % 8 ^ first % 8) * 16;
  if (x.stride == kMaxHalfWidth && tile.begin + kTileRows <= tile.end) {
    const uint4* source = piece_at(x, tile.begin, 0) + threadIdx.x;
#pragma unroll
    for (int row = 0; row < kTileRows; row += 16)
      ptx::cp_async(ptx::shared_address(own) + row * 128, source + row * 16);
    return;
  }
#pragma unroll 1
  for (int row = 0; row < kTileRows; row += 16) {
    ptx::cp_async_zfill(
        ptx::shared_address(own + row * 128),
        piece_at(x, min(tile.begin + first + row, tile.end - 1), 8 * piece & (x.stride - 1)),
        8 * piece < x.stride);
  }
}

// A thread's share of 64 channels: `channel_` and the one 8 further.
class Channels {
 public:
  __device__ Channels(const PointArgmaxArgs& args, int first_channel)
      : channel_(first_channel + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4) {
    const int block_row = min(channel_, args.width - 1) / 16;
    const auto* pairs = reinterpret_cast<const uint32_t*>(args.weight) + block_row * kSteps * 128 +
                        channel_ % 8 * 8 + threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      weights_[i] = __ldg(pairs + i / 4 * 128 + i % 2 * 64 + i / 2 % 2 * 4);
    }
  }

  __device__ __forceinline__ void issue(const char* buffer) {
    const auto points = ptx::MatrixDescriptor::at(ptx::shared_address(buffer));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::wgmma(accumulators_, weights_ + 4 * step,
                 points + (step / 4 * kSlabBytes + step % 4 * 32), step > 0);
    }
    ptx::wgmma_commit();
  }

  // Once the products have ended.
  __device__ __forceinline__ void take_maxima(const CloudRun& tile) {
    ptx::pin_registers(accumulators_);
    // An instruction holds only one constant. With a mask that ptxas cannot see through, with_place
    // is one instruction and not two, which saves a seventh of the kernel's time.
    const uint32_t mask = __shfl_sync(~0U, ~kLastPlace, 0);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float tops[4];
#pragma unroll
      for (int place = 0; place < 32; ++place) {
        const uint32_t sum = __float_as_uint(accumulators_[place / 2 * 4 + 2 * half + place % 2]);
        const float marked = __uint_as_float(ptx::and_or(sum, mask, kLastPlace - place));
        tops[place % 4] = place < 4 ? marked : fmaxf(tops[place % 4], marked);
      }
      const float top = fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3]));
      // A later tile wins a tie only below zero.
      if (with_place(top, kLastPlace) <= with_place(best_[half], 0)) continue;
      best_[half] = top;
      best_tile_[half] = tile.begin;
    }
  }

  __device__ __forceinline__ void finish(const PointArgmaxArgs& args, const CloudRun& last_tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = place_of(best_[half]);
      const int row = best_tile_[half] + place / 2 * 8 + lane_pair() * 2 + place % 2;
      merge_argmax(args, last_tile.cloud, channel_ + 8 * half,
                   argmax_key(best_[half], min(row, last_tile.end - 1)));
      best_[half] = NAN;
    }
  }

 private:
  const int channel_;
  uint32_t weights_[4 * kSteps];
  float accumulators_[64] = {};
  float best_[2] = {NAN, NAN};  // Anything replaces a NaN.
  int best_tile_[2] = {};
};
#endif

__global__ void __launch_bounds__(kThreads, 1)
    point_argmax_wgmma(const PointArgmaxArgs args, const int* condition) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char argmax_tiles[];
  const auto buffer = [&](int number) { return argmax_tiles + number % kBuffers * kTileBytes; };
  if (condition != nullptr) ptx::wait_for_earlier_kernels();
  if (condition != nullptr && __ldcg(condition) == 0) return;
  // No kernel writes a batch's offsets, and x is older than the kernel that packs the weights.
  Tiles tiles(args.segments), to_copy = tiles;
  CloudRun tile = tiles.next();
  const auto copy_next = [&](int number) {
    start_copy(args.x, to_copy.next(), buffer(number));
    ptx::cp_async_commit_group();
  };
#pragma unroll 1
  for (int number = 0; number < kAhead; ++number) copy_next(number);
  ptx::wait_for_earlier_kernels();
  const int warpgroup = warpgroup_index();
  const int first_channel = blockIdx.y * kBlockChannels + warpgroup * 128;
  Channels lower(args, first_channel), upper(args, first_channel + 64);
  ptx::cp_async_wait_group<kAhead - 1>();
  ptx::fence_proxy_async();

  // The ping-pong is also the barrier for the buffers. Before a warpgroup starts on a tile, its
  // part of the next one has come, and the other has finished with the last but one.
  const PingPong ping_pong(warpgroup);
  for (int number = 0; tile.cloud >= 0; ++number) {
    ptx::cp_async_wait_group<kAhead - 2>();
    ptx::fence_proxy_async();
    ping_pong.acquire();
    ptx::wgmma_fence();
    lower.issue(buffer(number));
    upper.issue(buffer(number));
    ping_pong.release();
    ptx::wgmma_wait_for_earlier();
    lower.take_maxima(tile);
    ptx::wgmma_wait();
    upper.take_maxima(tile);
    copy_next(number + kAhead);
    const CloudRun following = tiles.next();
    if (following.cloud != tile.cloud) lower.finish(args, tile), upper.finish(args, tile);
    tile = following;
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace hopper_argmax

void point_argmax_wgmma(const PointArgmaxArgs& args, const int* condition) {
  namespace own = hopper_argmax;
  constexpr int kBytes = own::kBuffers * own::kTileBytes;
  allow_shared_bytes(own::point_argmax_wgmma, kBytes);
  const int groups = static_cast<int>(ceil_div(args.width, own::kBlockChannels));
  const int room = std::max(gpu_info().multiprocessors / groups, 1);
  const dim3 blocks(CloudRuns<own::kTileRows>::useful_blocks(args.segments, room), groups);
  launch_pdl_in_graph("point_argmax_wgmma", own::point_argmax_wgmma,
                      {blocks, dim3(own::kThreads), kBytes}, args, condition);
}

}  // namespace cuda
}  // namespace onecu
