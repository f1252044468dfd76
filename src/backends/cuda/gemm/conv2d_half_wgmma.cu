// The fp16 convolution for Hopper. See HalfConvArgs.
//
// A block owns a tile of pixels by filters. For each step of the depth, its threads gather 64
// halves of every pixel's window and of every filter into a ring of swizzled stages, several steps
// ahead, and each warpgroup multiplies its pixels. The gather is issued while the products run,
// and a second block on the SM fills the gaps at the barrier and the ends.
//
// Every tile shape adds in the same order, so an image's result does not depend on its batch.
#include <algorithm>

#include "backends/cuda/gemm/conv2d_half_wgmma.h"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/copy_groups.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/wgmma_narrow.cuh"

namespace onecu {
namespace cuda {
namespace half_conv_wgmma {

constexpr int kRowBytes = 128;

// A warpgroup has 64 pixels and all the filters.
template <int kPixelCount, int kFilterCount, int kStageCount>
struct Tile {
  static constexpr int kPixels = kPixelCount;
  static constexpr int kFilters = kFilterCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = 2 * kPixels;
  static constexpr int kStageBytes = (kPixels + kFilters) * kRowBytes;
  static constexpr int kRowsPerPass = kThreads / kPiecesPerStep;
  static_assert(kFilters % 32 == 0, "filters are reordered in runs of 32");
  static_assert(kStages * kStageBytes <= 113 * 1024, "two blocks share an SM's 228 KB");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The filter that goes in `column` of the product, such that each thread ends with the sums of
// eight neighbours in every 32.
__device__ __forceinline__ int filter_in_column(int column) {
  return (column & ~30) | (column & 6) << 2 | (column & 24) >> 2;
}

// A thread copies the same piece of a step for every kRowsPerPass-th row.
template <class T>
class Gather {
 public:
  __device__ Gather(const HalfConvArgs& args, int first_pixel, int first_filter)
      : args_(args), first_filter_(first_filter), tap_(args.tap_at(piece())) {
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      windows_[i] = args.window_of(first_pixel + row() + i * T::kRowsPerPass);
    }
  }

  // Steps must come in order. One past the last makes an empty group.
  __device__ void start(int step, uint32_t stage) {
    if (step < args_.steps) {
      const uint32_t to = stage + row() * kRowBytes + (piece() ^ row() % 8) * 16;
#pragma unroll
      for (int i = 0; i < kWindows; ++i) {
        ptx::copy_or_zero(to + i * T::kRowsPerPass * kRowBytes, args_.input_at(windows_[i], tap_),
                          args_.covers(windows_[i], tap_));
      }
#pragma unroll
      for (int i = 0; i < T::kFilters; i += T::kRowsPerPass) {
        const int filter = first_filter_ + i / 32 * 32 + filter_in_column(row() + i % 32);
        ptx::copy_or_zero(to + (T::kPixels + i) * kRowBytes,
                          args_.weights_at(step, filter, piece()), filter < args_.filters);
      }
      args_.advance(tap_);
    }
    ptx::close_copy_group();
  }

 private:
  static constexpr int kWindows = T::kPixels / T::kRowsPerPass;

  __device__ static int row() { return threadIdx.x / kPiecesPerStep; }
  __device__ static int piece() { return threadIdx.x % kPiecesPerStep; }

  const HalfConvArgs& args_;
  int first_filter_;
  FilterTap tap_;
  ConvWindow windows_[kWindows];
};

// `first_row` is that of the warpgroup.
template <int kCount>
__device__ __forceinline__ void store_sums(const HalfConvArgs& args, const float (&sums)[kCount],
                                           int first_row, int first_filter) {
  const int row = first_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int run = 0; run < kCount / 16; ++run) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float eight[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) eight[i] = sums[16 * run + i / 2 * 4 + 2 * lower + i % 2];
      args.store(row + 8 * lower, first_filter / 8 + 4 * run + threadIdx.x % 4, eight);
    }
  }
}
#endif

template <class T>
__global__ void __launch_bounds__(T::kThreads, 2)
    conv2d_half_wgmma(const HalfConvArgs args, unsigned filter_tiles) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char conv_stages[];
  const uint32_t ring = ptx::shared_address(conv_stages);
  const int first_pixel = blockIdx.x / filter_tiles * T::kPixels;
  const int first_filter = blockIdx.x % filter_tiles * T::kFilters;
  const int own_pixels = __shfl_sync(~0U, threadIdx.x / 128, 0) * 64;
  Gather<T> gather(args, first_pixel, first_filter);
  ptx::wait_for_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < T::kStages - 1; ++step)
    gather.start(step, ring + step * T::kStageBytes);

  float sums[T::kFilters / 2] = {};
  uint32_t full = ring, spent = ring + (T::kStages - 1) * T::kStageBytes;
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    ptx::wait_until_copy_groups_left<T::kStages - 2>();
    ptx::publish_to_wgmma();
    __syncthreads();
    const auto pixels = ptx::MatrixDescriptor::at(full + own_pixels * kRowBytes);
    const auto filters = ptx::MatrixDescriptor::at(full + T::kPixels * kRowBytes);
    ptx::wgmma_fence();
#pragma unroll
    for (int offset = 0; offset < kRowBytes; offset += 32) {
      ptx::wgmma(sums, pixels + offset, filters + offset, true);
    }
    ptx::wgmma_commit();
    gather.start(step + T::kStages - 1, spent);
    spent = full;
    full = full == ring + (T::kStages - 1) * T::kStageBytes ? ring : full + T::kStageBytes;
    ptx::wgmma_wait(sums);
  }
  store_sums(args, sums, first_pixel + own_pixels, first_filter);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <class T>
int64_t tile_count(const HalfConvArgs& args) {
  return ceil_div(args.rows, T::kPixels) * ceil_div(args.filters, T::kFilters);
}

template <class T>
void launch(const HalfConvArgs& args) {
  constexpr int kBytes = T::kStages * T::kStageBytes;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(conv2d_half_wgmma<T>,
                                       cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  launch_chained("conv2d_half_wgmma", conv2d_half_wgmma<T>,
                 {dim3(tile_count<T>(args)), dim3(T::kThreads), kBytes}, args,
                 static_cast<unsigned>(ceil_div(args.filters, T::kFilters)));
}

template <class T>
bool launch_if_it_fills_the_card(const HalfConvArgs& args) {
  if (5 * tile_count<T>(args) < 3 * gpu_info().multiprocessors) return false;
  launch<T>(args);
  return true;
}

// Of the large tiles, the widest that wastes no more columns than the others. Small ones make more
// blocks, and wait on memory, so their rings are deeper.
void launch_best(const HalfConvArgs& args) {
  const auto padded = [&](int width) { return round_up(args.filters, width); };
  auto large = launch_if_it_fills_the_card<Tile<128, 64, 3>>;
  if (padded(96) <= padded(64)) large = launch_if_it_fills_the_card<Tile<128, 96, 4>>;
  if (padded(128) <= std::min(padded(96), padded(64))) {
    large = launch_if_it_fills_the_card<Tile<128, 128, 3>>;
  }
  if (large(args) || launch_if_it_fills_the_card<Tile<64, 64, 6>>(args)) return;
  launch<Tile<64, 32, 8>>(args);
}

}  // namespace half_conv_wgmma

void conv2d_half_wgmma(const HalfConvArgs& args) { half_conv_wgmma::launch_best(args); }

}  // namespace cuda
}  // namespace onecu
