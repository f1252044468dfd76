// The whole backward pass of a pointwise layer on Hopper, with one read of its input and of its
// output. A tile takes three products. The first completes the gradient at the output, in
// registers. That gradient then meets the weights, and, from shared memory, the input. The kernel
// is bound by memory.
#include "backends/cuda/point_mlp/training/layer_backward_wgmma.h"
#include "backends/cuda/point_mlp/training/swizzled_rows.cuh"

namespace onecu {
namespace cuda {
namespace swizzled_rows {
namespace layer_backward {

// Shared memory, in bytes from its start. The gradient takes the place of y, and what is passed
// back takes that of the addends.
template <int kIn, int kOut>
struct Layout {
  static constexpr int kStages = kOut == 128 ? 2 : 3;
  static constexpr int kX = 0;
  static constexpr int kY = kX + kSlabBytes;
  static constexpr int kAddends = kY + bytes_of(kTileRows, kOut);
  static constexpr int kStageBytes = kAddends + 2 * kSlabBytes;
  static constexpr int kMatrix = kStages * kStageBytes;
  static constexpr int kWeights = kMatrix + bytes_of(kOut, kOut);
  static constexpr int kOnes = kWeights + bytes_of(kOut, kIn);
  static constexpr int kBias = kOnes + kOnesBytes;
  static constexpr int kBytes = kBias + kBiasBytes;
  static_assert(kBytes <= 227 * 1024, "");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int kIn, int kOut, bool kIsTransform>
class Block {
 public:
  __device__ Block(const LayerBackwardArgs& args, char* shared)
      : args_(args),
        shared_(shared),
        tiles_(args.products.segments, kIsTransform, args.passed.written_from_the_end),
        products_(shared + At::kOnes) {}

  __device__ __forceinline__ void run(const ProductParts& parts) {
#pragma unroll 1
    for (int tile = 0; tile < At::kStages; ++tile) copy_values(tile);
    const int64_t cloud = kIsTransform ? blockIdx.y : 0;
    Weights(args_.weight + cloud * args_.y.width * args_.x.width, args_.y.width, args_.x.width)
        .write(shared_ + At::kWeights);
    ptx::wait_for_earlier_kernels();
    stage_correction();
    for (int tile = 0; tile < tiles_.count; ++tile) {
      const int later = tile + At::kStages, owner = owner_in(later);
      ptx::cp_async_wait_group<At::kStages - 1>();
      __syncwarp();
      pass_back(tile);
      if (later < tiles_.count) products_.sync();
      copy_values(later);
      copy_addends(later, owner);
    }
    products_.write(parts, shared_);
  }

 private:
  using At = Layout<kIn, kOut>;
  using Weights = StagedWeights<kOut, kIn>;
  using Matrix = StagedWeights<kOut, kOut>;
  using Fragments = uint32_t[kOut / 4];

  __device__ char* stage(int tile) const { return shared_ + tile % At::kStages * At::kStageBytes; }
  __device__ float* bias() const { return reinterpret_cast<float*>(shared_ + At::kBias); }
  __device__ bool has_second() const { return kOut == 64 && args_.addends[1].data != nullptr; }
  __device__ WarpRows<kOut> addend(int tile, int which) const {
    return WarpRows<kOut>(stage(tile) + At::kAddends + which * kSlabBytes);
  }

  __device__ __forceinline__ void copy_values(int tile) const {
    if (tile >= tiles_.count) return;
    const int row = tiles_.row(tile);
    WarpRows<kIn>(stage(tile) + At::kX).start_copy(args_.x.data, row, tiles_.present(tile));
    const bool reads_y = args_.after_relu || args_.matrix != nullptr;
    WarpRows<kOut>(stage(tile) + At::kY)
        .start_copy(args_.y.data, row, reads_y ? tiles_.present(tile) : 0);
  }

  // For this lane's row of the first addend; see HalfRows::owners.
  __device__ __forceinline__ int owner_in(int tile) const {
    const int row = tiles_.row(tile) + threadIdx.x % kWarpRows;
    const int32_t* owners = args_.addends[0].owners;
    return owners != nullptr && tile < tiles_.count && row < tiles_.end ? owners[row] : 0;
  }

  __device__ __forceinline__ void copy_addends(int tile, int owner) {
    if (tile < tiles_.count) {
      const uint32_t present = tiles_.present(tile);
      const uint32_t stored = present & __ballot_sync(~0U, owner >= 0);
      if (stored != 0) addend(tile, 0).start_copy(args_.addends[0].data, tiles_.row(tile), stored);
      const uint32_t bit = 1U << tile % 32;
      has_first_ = stored != 0 ? has_first_ | bit : has_first_ & ~bit;
      if (has_second())
        addend(tile, 1).start_copy(args_.addends[1].data, tiles_.row(tile), present);
    }
    ptx::cp_async_commit_group();
  }

  // Also starts the first copies of the addends.
  __device__ __forceinline__ void stage_correction() {
    int owners[At::kStages];
#pragma unroll
    for (int tile = 0; tile < At::kStages; ++tile) owners[tile] = owner_in(tile);
    const float first = args_.addends[0].scaled_by();
    const float second = has_second() ? args_.addends[1].scaled_by() : first;
    const int width = args_.matrix != nullptr ? args_.y.width : 0;
    Matrix matrix(args_.matrix, width, width);
    float centre[8];
    load_eight(args_.centre + matrix.own_column(), 1, width - matrix.own_column(), centre);
    const float constant = threadIdx.x < width ? args_.constant[threadIdx.x] : 0.0F;
#pragma unroll
    for (int tile = 0; tile < At::kStages; ++tile) copy_addends(tile, owners[tile]);

    const float scale = fminf(first, second);
    factors_[0] = scale / first, factors_[1] = scale / second;
    if (has_second() && blockIdx.x + blockIdx.y + threadIdx.x == 0) *args_.merged_scale = scale;
    matrix.write(shared_ + At::kMatrix, scale);
    matrix.multiply(centre, bias());
    ptx::fence_proxy_async();
    __syncthreads();
    if (threadIdx.x < kOut) bias()[threadIdx.x] = scale * constant - bias()[threadIdx.x];
    __syncthreads();
  }

  __device__ __forceinline__ void add(int tile, int which, float (&sums)[kOut / 2]) const {
    Fragments pairs;
    addend(tile, which).read(pairs);
#pragma unroll
    for (int i = 0; i < kOut / 4; ++i) {
      const float2 pair = ptx::from_halves(pairs[i]);
      sums[2 * i] += factors_[which] * pair.x;
      sums[2 * i + 1] += factors_[which] * pair.y;
    }
  }

  // Replaces the tile's y by the gradient there, in shared memory and in `values`.
  __device__ __forceinline__ void complete_gradient(int tile, Fragments& values) const {
    const WarpRows<kOut> rows(stage(tile) + At::kY);
    rows.read(values);
    float sums[kOut / 2];
    start_from_bias(sums, bias());
    if ((has_first_ >> tile % 32 & 1) != 0) add(tile, 0, sums);
    if (has_second()) add(tile, 1, sums);
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kOut / 16; ++step)
      ptx::wgmma(sums, values + 4 * step, Matrix::by_rows(shared_ + At::kMatrix, step), true);
    ptx::wgmma_commit();
    ptx::wgmma_wait(sums);
    ptx::pin_registers(values);
    const uint32_t ungated = args_.after_relu ? 0 : tiles_.present(tile);
#pragma unroll
    for (int i = 0; i < kOut / 4; ++i) {
      values[i] = ptx::to_clipped_halves(sums[2 * i], sums[2 * i + 1]) &
                  (ptx::greater_halves(values[i], 0) | row_mask(ungated, i));
    }
    rows.write(values);
  }

  __device__ __forceinline__ void multiply(float (&sums)[kIn / 2], const uint32_t* dy, int step,
                                           std::false_type /*is_transform*/) const {
    ptx::wgmma(sums, dy, Weights::by_columns(shared_ + At::kWeights, step));
  }
  template <int kCount>
  __device__ __forceinline__ void multiply(float (&sums)[kCount], const uint32_t* dy, int step,
                                           std::true_type /*is_transform*/) const {
    ptx::wgmma(sums, dy, Weights::by_rows(shared_ + At::kWeights, step), true);
  }

  __device__ __forceinline__ void pass_back(int tile) {
    Fragments dy;
    complete_gradient(tile, dy);
    ptx::fence_proxy_async();
    float sums[kIn / 2] = {};
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kOut / 16; ++step)
      multiply(sums, dy + 4 * step, step, std::integral_constant<bool, kIsTransform>());
    ptx::wgmma_commit();
    products_.sync();
    const char *x_tile = stage(tile) + At::kX, *dy_tile = stage(tile) + At::kY;
    products_.issue(kIsTransform ? x_tile : dy_tile, kIsTransform ? dy_tile : x_tile);
    ptx::wgmma_wait_for_earlier();
    ptx::pin_registers(sums);

    uint32_t passed[kIn / 4];
#pragma unroll
    for (int i = 0; i < kIn / 4; ++i)
      passed[i] = ptx::to_clipped_halves(sums[2 * i], sums[2 * i + 1]);
    const WarpRows<kIn> rows(stage(tile) + At::kAddends);
    rows.write(passed);
    __syncwarp();
    rows.copy_out(args_.passed.data, tiles_.row(tile),
                  args_.passed.data != nullptr ? tiles_.present(tile) : 0);
    products_.wait();
  }

  const LayerBackwardArgs& args_;
  char* const shared_;
  const BlockTiles tiles_;
  TileProducts<kOut, kIn> products_;
  float factors_[2];        // From each addend's scale to the gradient's.
  uint32_t has_first_ = 0;  // Bit tile % 32: whether the first addend has any of the warp's rows.
};
#endif

template <int kIn, int kOut, bool kIsTransform>
__global__ void __launch_bounds__(kThreads, 1)
    layer_backward_wgmma(const LayerBackwardArgs args, const ProductParts parts) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char layer_backward_shared[];
  Block<kIn, kOut, kIsTransform>(args, layer_backward_shared).run(parts);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kIn, int kOut, bool kIsTransform>
void launch(const LayerBackwardArgs& args) {
  const dim3 blocks = blocks_for(args.products.segments, kIsTransform);
  const Tensor storage({blocks.x * blocks.y, ProductParts::floats_for(kOut, kIn)}, Device::kCuda);
  const ProductParts parts = ProductParts::in(storage, blocks.y);
  const auto kernel = layer_backward_wgmma<kIn, kOut, kIsTransform>;
  allow_shared_bytes(kernel, Layout<kIn, kOut>::kBytes);
  launch_pdl_in_graph("layer_backward_wgmma", kernel,
                      {blocks, dim3(kThreads), Layout<kIn, kOut>::kBytes}, args, parts);
  join_product_parts(args.products, parts);
}

}  // namespace layer_backward
}  // namespace swizzled_rows

void layer_backward_wgmma(const LayerBackwardArgs& args) {
  namespace own = swizzled_rows::layer_backward;
  if (args.is_transform) return own::launch<64, 64, true>(args);
  if (args.y.stride == 128) return own::launch<64, 128, false>(args);
  if (args.x.stride == 64) return own::launch<64, 64, false>(args);
  own::launch<16, 64, false>(args);
}

}  // namespace cuda
}  // namespace onecu
