// A pointwise layer of a training step on Hopper, together with the moments that the next layer
// needs. Each tile of the result passes through shared memory on its way out, and is multiplied by
// itself there, so it is not read again. The kernel is bound by memory.
#include "backends/cuda/point_mlp/training/layer_forward_wgmma.h"
#include "backends/cuda/point_mlp/training/swizzled_rows.cuh"

namespace onecu {
namespace cuda {
namespace swizzled_rows {
namespace layer_forward {

constexpr int kStages = 4;

// Shared memory, in bytes from its start.
template <int kIn, int kOut>
struct Layout {
  static constexpr int kResultBytes = bytes_of(kTileRows, kOut);
  static constexpr int kInputs = 0;
  static constexpr int kResults = kInputs + kStages * kSlabBytes;
  static constexpr int kWeights = kResults + 2 * kResultBytes;
  static constexpr int kOnes = kWeights + bytes_of(kOut, kIn);
  static constexpr int kBias = kOnes + kOnesBytes;
  static constexpr int kBytes = kBias + kBiasBytes;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int kIn, int kOut>
__device__ __forceinline__ void stage_layer(const LayerForwardArgs& args, char* weights,
                                            float* bias) {
  const int64_t cloud = args.is_transform ? blockIdx.y : 0;
  StagedWeights<kOut, kIn> staged(args.weight + cloud * args.y.width * args.x.width, args.y.width,
                                  args.x.width, args.x.split);
  const int column = staged.own_column();
  float centre[8];
  load_eight(args.centre + column, 1, args.centre != nullptr ? args.x.width - column : 0, centre);
  const float own_bias =
      args.bias != nullptr && threadIdx.x < args.y.width ? args.bias[threadIdx.x] : 0.0F;
  staged.write(weights);
  staged.multiply(centre, bias);
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x < kOut) bias[threadIdx.x] = own_bias - bias[threadIdx.x];
  __syncthreads();
}

template <int kIn, int kOut>
__device__ __forceinline__ void multiply(float (&sums)[kOut / 2], const uint32_t* x,
                                         const char* weights, std::false_type /*is_transform*/) {
#pragma unroll
  for (int step = 0; step < kIn / 16; ++step)
    ptx::wgmma(sums, x + 4 * step, StagedWeights<kOut, kIn>::by_rows(weights, step), true);
}

template <int kIn, int kOut>
__device__ __forceinline__ void multiply(float (&sums)[kOut / 2], const uint32_t* x,
                                         const char* weights, std::true_type /*is_transform*/) {
#pragma unroll
  for (int step = 0; step < kIn / 16; ++step)
    ptx::wgmma(sums, x + 4 * step, StagedWeights<kOut, kIn>::by_columns(weights, step));
}
#endif

template <int kIn, int kOut, bool kIsTransform>
__global__ void __launch_bounds__(kThreads, kOut == 64 ? 2 : 1)
    layer_forward_wgmma(const LayerForwardArgs args, const ProductParts parts) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using At = Layout<kIn, kOut>;
  extern __shared__ __align__(1024) char layer_forward_shared[];
  char* const shared = layer_forward_shared;
  auto* const bias = reinterpret_cast<float*>(shared + At::kBias);
  const BlockTiles tiles(args.segments, kIsTransform, !args.x.written_from_the_end);
  const auto input = [&](int tile) {
    return WarpRows<kIn>(shared + At::kInputs + tile % kStages * kSlabBytes);
  };
  const auto start_copy = [&](int tile) {
    if (tile < tiles.count)
      input(tile).start_copy(args.x.data, tiles.row(tile), tiles.present(tile));
    ptx::cp_async_commit_group();
  };
  TileProducts<kOut, kOut> gram(shared + At::kOnes);
  if (args.centre == nullptr) ptx::wait_for_earlier_kernels();
#pragma unroll 1
  for (int tile = 0; tile < kStages - 1; ++tile) start_copy(tile);
  if (args.centre != nullptr) ptx::wait_for_earlier_kernels();
  stage_layer<kIn, kOut>(args, shared + At::kWeights, bias);

  for (int tile = 0; tile < tiles.count; ++tile) {
    ptx::cp_async_wait_group<kStages - 2>();
    __syncwarp();
    uint32_t x[kIn / 4];
    input(tile).read(x);
    float sums[kOut / 2];
    start_from_bias(sums, bias);
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
    multiply<kIn, kOut>(sums, x, shared + At::kWeights,
                        std::integral_constant<bool, kIsTransform>());
    ptx::wgmma_commit();
    ptx::wgmma_wait(sums);

    const uint32_t present = tiles.present(tile);
    uint32_t y[kOut / 4];
#pragma unroll
    for (int i = 0; i < kOut / 4; ++i) {
      y[i] = row_mask(present, i) & (args.activation == Activation::kRelu
                                         ? ptx::relu_to_halves(sums[2 * i], sums[2 * i + 1])
                                         : pack_pair(sums[2 * i], sums[2 * i + 1]));
    }
    // With two of these in turn, the last tile's barrier has made this one free.
    char* const result = shared + At::kResults + tile % 2 * At::kResultBytes;
    WarpRows<kOut>(result).write(y);
    ptx::fence_proxy_async();
    gram.sync();
    gram.issue(result, result);
    start_copy(tile + kStages - 1);
    WarpRows<kOut>(result).copy_out(args.y.data, tiles.row(tile), present);
    gram.wait();
  }
  gram.write(parts, shared + At::kInputs);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kIn, int kOut, bool kIsTransform>
void launch(const LayerForwardArgs& args) {
  // A narrow tile is too little to keep an SM's memory busy. But more blocks leave more to join.
  const bool is_long = args.segments.rows > 8 * kTileRows * gpu_info().multiprocessors;
  const dim3 blocks = blocks_for(args.segments, kIsTransform, kOut == 64 && is_long ? 2 : 1);
  const Tensor storage({blocks.x * blocks.y, ProductParts::floats_for(kOut, kOut)}, Device::kCuda);
  const ProductParts parts = ProductParts::in(storage, 1);
  const auto kernel = layer_forward_wgmma<kIn, kOut, kIsTransform>;
  allow_shared_bytes(kernel, Layout<kIn, kOut>::kBytes);
  launch_pdl_in_graph("layer_forward_wgmma", kernel,
                      {blocks, dim3(kThreads), Layout<kIn, kOut>::kBytes}, args, parts);
  join_product_parts(
      {args.segments, args.y, args.y, 1, nullptr, args.mean, args.covariance, nullptr}, parts);
}

}  // namespace layer_forward
}  // namespace swizzled_rows

void layer_forward_wgmma(const LayerForwardArgs& args) {
  namespace own = swizzled_rows::layer_forward;
  if (args.is_transform) return own::launch<64, 64, true>(args);
  if (args.y.stride == 128) return own::launch<64, 128, false>(args);
  if (args.x.stride == 64) return own::launch<64, 64, false>(args);
  own::launch<16, 64, false>(args);
}

}  // namespace cuda
}  // namespace onecu
