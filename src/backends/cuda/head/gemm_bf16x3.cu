// See bf16x3_fragments.cuh for the arithmetic. Large products run on the shared multistage
// pipeline.
//
// They cannot use the fp16 mainloops, whose operands have too few bits. On an H100, a layer of 1024
// to 512 takes 3.2 us for 32 rows and 14 us for 1,000, where FmaMainloop takes 19 and 56 us.
#include <cuda_fp16.h>

#include <algorithm>

#include "backends/cuda/gemm/multistage.cuh"
#include "backends/cuda/head/bf16x3_fragments.cuh"
#include "backends/cuda/head/gemm_bf16x3.h"
#include "backends/cuda/launch_pdl.cuh"

namespace onecu {
namespace cuda {
namespace bf16x3 {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Bias and activation. It is constructed before the mainloop, so that the biases arrive meanwhile.
template <int kAcross>
class Epilogue {
 public:
  __device__ __forceinline__ Epilogue(const Bf16x3Layer& layer, int left)
      : layer_(layer), column_(left + threadIdx.x % 4 * 2) {
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      biases_[j] = {layer.bias[min(column_ + 8 * j, layer.out - 1)],
                    layer.bias[min(column_ + 8 * j + 1, layer.out - 1)]};
    }
  }

  template <int kDown>
  __device__ __forceinline__ void store(const Bf16x3Tile<kDown, kAcross>& tile, int top, int rows,
                                        float* y) const {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      const int64_t row = top + 8 * i + threadIdx.x / 4;
      float* to = y + row * layer_.out + column_;
      const int room = row < rows ? layer_.out - column_ : 0;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const float2 pair{activate(layer_.activation, tile.pair(i, j).x + biases_[j].x),
                          activate(layer_.activation, tile.pair(i, j).y + biases_[j].y)};
        const bool paired = layer_.out % 2 == 0;
        if (paired && 8 * j < room) *reinterpret_cast<float2*>(to + 8 * j) = pair;
        if (!paired && 8 * j < room) to[8 * j] = pair.x;
        if (!paired && 8 * j + 1 < room) to[8 * j + 1] = pair.y;
      }
    }
  }

 private:
  const Bf16x3Layer& layer_;
  const int column_;
  float2 biases_[kAcross];
};
#endif

// A warp takes one step of eight rows.
__global__ void pack_bf16x3_weight(const float* weight, int out, int in, void* split) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const int top = 8 * blockIdx.x, step = blockIdx.y;
  const Bf16x3Layer layer{split, nullptr, out, in};
  const_cast<Bf16x3Fragment*>(weight_fragment_at(layer, top))[32 * step] =
      Bf16x3Fragment::of(float_fragment_at(weight, out, in, top)[4 * step]);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

constexpr int kEdge = 64;
constexpr int kWarps = 4;
constexpr int kStages = 3;

// One slice of both operands. Odd rows of x swap their steps in pairs, so that two rows fall in
// different banks.
struct Stage {
  float4 x[kEdge][4 * kSliceSteps];
  uint4 weights[kEdge / 8][32 * kSliceSteps];
};
static_assert(kStages * sizeof(Stage) <= 99 * 1024, "sm_86 gives 99 KB");

// A block takes 64 x 64 of the result, and each warp a quarter.
__global__ void __launch_bounds__(32 * kWarps, 2)
    tiled_kernel(const float* x, int rows, const Bf16x3Layer layer, float* y) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  extern __shared__ Stage product_stages[];
  const int lane = threadIdx.x, warp = threadIdx.y;
  const int slices = layer.in / Bf16x3Layer::kSliceDepth;
  const int first_row = kEdge * blockIdx.y, first_column = kEdge * blockIdx.x;
  const auto load = [&](int slice, int stage_index) {
    Stage& stage = product_stages[stage_index];
#pragma unroll
    for (int i = 0; i < 32 / kWarps; ++i) {
      const int row = 2 * (kWarps * i + warp) + lane / 16;
      const int64_t first = int64_t{min(first_row + row, rows - 1)} * layer.in;
      ptx::cp_async(ptx::shared_address(&stage.x[row][lane % 16 ^ lane / 16 * 4]),
                    x + first + slice * Bf16x3Layer::kSliceDepth + lane % 16 * 4);
      const int eight = i / kSliceSteps * kWarps + warp, step = i % kSliceSteps;
      ptx::cp_async(
          ptx::shared_address(&stage.weights[eight][32 * step + lane]),
          weight_fragment_at(layer, first_column + 8 * eight) + 32 * (kSliceSteps * slice + step));
    }
  };
  ptx::wait_for_earlier_kernels();
  fill_pipeline<kStages>(slices, load);

  const int top = warp / 2 * 32, left = warp % 2 * 32;
  const Epilogue<4> epilogue(layer, first_column + left);
  Bf16x3Tile<2, 4> total{};
  run_pipeline<kStages>(slices, load, [&](int /*slice*/, int stage_index, const auto& load_next) {
    load_next();
    const Stage& stage = product_stages[stage_index];
    Bf16x3Tile<2, 4> part{};
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      const int piece = (step ^ lane / 4 % 2) * 4 + lane % 4;
      part.add_step(
          [&](int i) { return Bf16x3Fragment::of(stage.x[top + 8 * i + lane / 4][piece]); },
          [&](int j) {
            return reinterpret_cast<const Bf16x3Fragment*>(
                stage.weights[left / 8 + j])[32 * step + lane];
          });
    }
    total.add(part);
  });
  epilogue.store(total, first_row + top, rows, y);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// A block takes 16 x 16 of the result, and each of its warps takes one slice of k.
__global__ void __launch_bounds__(32 * Bf16x3Layer::kMaxSlices, 1)
    split_k_kernel(const float* x, int rows, const Bf16x3Layer layer, float* y) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ __align__(16) Bf16x3Tile<1, 2> parts[Bf16x3Layer::kMaxSlices][32];
  const int top = 16 * blockIdx.y;
  const int left = 16 * blockIdx.x;
  const Epilogue<2> epilogue(layer, left);
  ptx::wait_for_earlier_kernels();
  Bf16x3Tile<1, 2> part{};
#pragma unroll
  for (int own = 0; own < kSliceSteps; ++own) {
    const int step = kSliceSteps * threadIdx.y + own;
    part.add_step(
        [&](int i) {
          return Bf16x3Fragment::of(float_fragment_at(x, rows, layer.in, top + 8 * i)[4 * step]);
        },
        [&](int j) { return weight_fragment_at(layer, left + 8 * j)[32 * step]; });
  }
  parts[threadIdx.y][threadIdx.x] = part;
  __syncthreads();
  if (threadIdx.y != 0) return;
  Bf16x3Tile<1, 2> total{};
  for (unsigned slice = 0; slice < blockDim.y; ++slice) total.add(parts[slice][threadIdx.x]);
  epilogue.store(total, top, rows, y);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// A warp keeps 32 rows of the weight, and takes half a transform at a time. It picks the half's
// rows so that a lane's eight results are neighbours in the packed order.
__global__ void __launch_bounds__(kWideWidth, 2)
    fold_bf16x3(const float* weight, const float* transforms, int halves, const PackLayout layout,
                __half* packed) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const int top = 32 * threadIdx.y, g = threadIdx.x / 4, t = threadIdx.x % 4;
  const bool in_lanes = layout.order == PackOrder::kLanes;
  Bf16x3Fragment weights[kSliceSteps][4];
#pragma unroll
  for (int i = 0; i < 4 * kSliceSteps; ++i) {
    const float4* values = float_fragment_at(weight, layout.out, kNarrowWidth, top + i % 4 * 8);
    weights[i / 4][i % 4] = Bf16x3Fragment::of(values[i / 4 * 4]);
  }
  ptx::wait_for_earlier_kernels();
  for (int64_t half = blockIdx.x; half < halves; half += gridDim.x) {
    const auto* rows = reinterpret_cast<const float4*>(transforms + half * 32 * kNarrowWidth);
    float4 values[kSliceSteps][4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int row = in_lanes ? 8 * j + g : g / 2 * 8 + 2 * j + g % 2;
#pragma unroll
      for (int step = 0; step < kSliceSteps; ++step)
        values[step][j] = rows[row * kNarrowWidth / 4 + 4 * step + t];
    }
    Bf16x3Tile<2, 4> tile{};
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      tile.add_step([&](int i) { return weights[step][i]; },
                    [&](int j) { return Bf16x3Fragment::of(values[step][j]); });
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      alignas(16) __half2 piece[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) piece[j] = __float22half2_rn(tile.pair(i, j));
      const int at = layout.index(top + 8 * i + g, half % 2 * 32 + (in_lanes ? 2 : 8) * t);
      *reinterpret_cast<uint4*>(packed + half / 2 * layout.elements() + at) =
          *reinterpret_cast<uint4*>(piece);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace bf16x3

void pack_bf16x3_weight(const float* weight, int out, int in, void* split) {
  bf16x3::pack_bf16x3_weight<<<dim3(ceil_div(out, 8), in / 16), 32, 0, current_stream()>>>(
      weight, out, in, split);
  check_launch("pack_bf16x3_weight");
}

void gemm_bf16x3(const float* x, int rows, const Bf16x3Layer& layer, float* y) {
  const auto blocks_of = [&](int down, int across) {
    return dim3(ceil_div(layer.out, across), ceil_div(rows, down));
  };
  if (int64_t{rows} * layer.out < int64_t{1536} * gpu_info().multiprocessors) {
    const dim3 threads(32, layer.in / Bf16x3Layer::kSliceDepth);
    return launch_pdl("gemm_bf16x3", bf16x3::split_k_kernel, {blocks_of(16, 16), threads, 0}, x,
                      rows, layer, y);
  }
  constexpr size_t kBytes = bf16x3::kStages * sizeof(bf16x3::Stage);
  const auto kernel = bf16x3::tiled_kernel;
  allow_shared_bytes(kernel, kBytes);
  // With PDL, the hardware would crowd these blocks onto the SMs that are free first.
  const dim3 blocks = blocks_of(bf16x3::kEdge, bf16x3::kEdge);
  kernel<<<blocks, dim3(32, bf16x3::kWarps), kBytes, current_stream()>>>(x, rows, layer, y);
  check_launch("gemm_bf16x3");
}

void fold_bf16x3(const float* weight, const float* transforms, int clouds, const PackLayout& layout,
                 void* packed) {
  const unsigned blocks = std::min(2 * clouds, 2 * gpu_info().multiprocessors);
  bf16x3::fold_bf16x3<<<blocks, dim3(32, layout.out / 32), 0, current_stream()>>>(
      weight, transforms, 2 * clouds, layout, static_cast<__half*>(packed));
  check_launch("fold_bf16x3");
}

}  // namespace cuda
}  // namespace onecu
