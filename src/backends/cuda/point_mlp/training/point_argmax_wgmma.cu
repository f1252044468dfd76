// point_argmax on Hopper. A block's two warpgroups each hold the weights of 128 channels in
// registers. Both pass over the same points, 128 at a time, through three buffers of shared memory,
// on a ping-pong schedule. In the epilogue, the low bits of each accumulator are replaced by its
// place in the thread's row, so that a plain maximum also finds the place.
//
// It has its own mainloop because the weights are loaded only once. On an H100, 128 to 1024
// channels on 32 x 16,384 points take 0.25 ms, and 0.40 ms with HalfLinear, which finds only the
// maximum.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_argmax_wgmma.h"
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
constexpr int kBuffers = 3;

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
#pragma unroll
  for (int row = 0; row < kTileRows; row += 16) {
    if (8 * piece < x.stride) {
      ptx::cp_async(ptx::shared_address(own + row * 128),
                    piece_at(x, min(tile.begin + first + row, tile.end - 1), 8 * piece));
    } else {
      *reinterpret_cast<uint4*>(own + row * 128) = uint4{};
    }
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

  // `meanwhile` runs while the tensor cores work.
  template <class Action>
  __device__ __forceinline__ void pass_over(const CloudRun& tile, const char* buffer,
                                            const PingPong& ping_pong, const Action& meanwhile) {
    const auto points = ptx::MatrixDescriptor::at(ptx::shared_address(buffer));
    float accumulators[64] = {};
    ping_pong.issue<kSteps>([&](int step) {
      ptx::wgmma(accumulators, weights_ + 4 * step,
                 points + (step / 4 * kSlabBytes + step % 4 * 32), step > 0);
    });
    meanwhile();
    ptx::wgmma_wait(accumulators);
    float tops[4];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const float marked = with_place(accumulators[i], i / 4 * 2 + i % 2);
      tops[i % 4] = i < 4 ? marked : fmaxf(tops[i % 4], marked);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = fmaxf(tops[2 * half], tops[2 * half + 1]);
      const int row = tile.begin + place_of(top) / 2 * 8 + threadIdx.x % 4 * 2 + place_of(top) % 2;
      const uint64_t key = argmax_key(top, min(row, tile.end - 1));
      if (key > keys_[half]) keys_[half] = key;
    }
  }

  __device__ __forceinline__ void finish(const PointArgmaxArgs& args, int cloud) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      merge_argmax(args, cloud, channel_ + 8 * half, keys_[half]);
      keys_[half] = 0;
    }
  }

 private:
  const int channel_;
  uint32_t weights_[4 * kSteps];
  uint64_t keys_[2] = {};
};
#endif

__global__ void __launch_bounds__(kThreads, 1) point_argmax_wgmma(const PointArgmaxArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char argmax_tiles[];
  const auto buffer = [&](int number) { return argmax_tiles + number % kBuffers * kTileBytes; };
  // No kernel writes a batch's offsets, so the search in them need not wait.
  Tiles tiles(args.segments);
  CloudRun tile = tiles.next(), following = tiles.next();
  ptx::wait_for_earlier_kernels();
  start_copy(args.x, tile, buffer(0));
  start_copy(args.x, following, buffer(1));
  const int warpgroup = warpgroup_index();
  const int first_channel = blockIdx.y * kBlockChannels + warpgroup * 128;
  Channels lower(args, first_channel), upper(args, first_channel + 64);
  ptx::cp_async_wait_all();
  ptx::fence_proxy_async();

  // The ping-pong is also the barrier for the buffers. When a warpgroup starts its second product
  // on a tile, the other one has finished with the previous tile.
  const PingPong ping_pong(warpgroup);
  for (int number = 0; tile.cloud >= 0; ++number) {
    const CloudRun later = tiles.next();
    lower.pass_over(tile, buffer(number), ping_pong, [] {});
    ptx::cp_async_wait_all();
    ptx::fence_proxy_async();
    upper.pass_over(tile, buffer(number), ping_pong,
                    [&] { start_copy(args.x, later, buffer(number + 2)); });
    if (following.cloud != tile.cloud)
      lower.finish(args, tile.cloud), upper.finish(args, tile.cloud);
    tile = following;
    following = later;
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace hopper_argmax

void point_argmax_wgmma(const PointArgmaxArgs& args) {
  namespace own = hopper_argmax;
  constexpr int kBytes = own::kBuffers * own::kTileBytes;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(own::point_argmax_wgmma,
                                       cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  const int groups = static_cast<int>(ceil_div(args.width, own::kBlockChannels));
  const int room = std::max(gpu_info().multiprocessors / groups, 1);
  const dim3 blocks(CloudRuns<own::kTileRows>::useful_blocks(args.segments, room), groups);
  launch_pdl_in_graph("point_argmax_wgmma", own::point_argmax_wgmma,
                      {blocks, dim3(own::kThreads), kBytes}, args);
}

}  // namespace cuda
}  // namespace onecu
