// A block of two warpgroups keeps 64 or 128 result channels, and walks over tiles of 128 rows. It
// multiplies one slab of the operand at a time, while the next is on its way to registers. Weights
// of up to two slabs stay in shared memory, and longer ones stream through it. Two blocks share an
// SM, so that one's loads run during the other's epilogue.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/layer_chain/layer_product.h"
#include "backends/cuda/layer_chain/result_tiles.cuh"
#include "backends/cuda/ptx/trap.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// Shared memory holds two operand slabs, the result's tile, two slots of weights, and the maps.
template <int kSlabs, bool kForward>
struct ProductMemory {
  // The forward pass also multiplies by what rounding took from the weights.
  static constexpr int kWeightParts = kForward ? 2 : 1;
  // The backward pass needs room of its own there, for the z that decides the ReLU.
  static constexpr int kResult = kForward ? 0 : 2 * kSlabBytes;
  static constexpr int kWeights = kResult + (kForward ? 2 : kSlabs) * kSlabBytes;
  static constexpr int kSlotBytes = kSlabs * kWeightParts * kWeightBlockBytes;
  static constexpr int kMaps = kWeights + 2 * kSlotBytes;
  static_assert(kMaps + kMostChannels / kSlab * kSlabMapBytes <= 227 * 1024, "");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Starts the copy of the weights that meet one slab of the operand.
template <int kSlabs, bool kForward>
__device__ __forceinline__ void fetch_weights(const PackedWeight& weight, int k_slab, char* slot) {
  constexpr int kBytes = ProductMemory<kSlabs, kForward>::kSlotBytes / kSlabs;
#pragma unroll
  for (int i = 0; i < kSlabs; ++i) {
    const int slab = ResultTile<kSlabs>::first_slab() + i;
    if (slab >= (kForward ? weight.out_slabs : weight.in_slabs)) continue;
    const auto* from = reinterpret_cast<const char*>(kForward ? weight.block(slab, k_slab)
                                                              : weight.block(k_slab, slab));
#pragma unroll
    for (int byte = 0; byte < kBytes; byte += 16 * kLoaderThreads) {
      const int own = byte + 16 * threadIdx.x;
      ptx::cp_async(ptx::shared_address(slot) + i * kBytes + own, from + own);
    }
  }
}

// Both passes read the same blocks of weights, and the backward pass transposes them.
template <int kSlabs, bool kForward>
__device__ __forceinline__ void start_product(typename ResultTile<kSlabs>::Accumulators& d,
                                              const char* slot, const char* operand, bool adds) {
  using Tile = ResultTile<kSlabs>;
  constexpr int kParts = ProductMemory<kSlabs, kForward>::kWeightParts;
  constexpr ptx::Major kOrder = kForward ? ptx::Major::kK : ptx::Major::kMn;
  constexpr int kStepBytes = kForward ? 32 : 16 * kSwizzledRowBytes;
  const auto weights = ptx::MatrixDescriptor::at(ptx::shared_address(slot) +
                                                 Tile::slab() * kParts * kWeightBlockBytes);
  const auto rows =
      ptx::MatrixDescriptor::at(ptx::shared_address(operand) + Tile::row() * kSwizzledRowBytes);
  ptx::pin_registers(d);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4 * kParts; ++i) {
    ptx::wgmma_ordered<kOrder, ptx::Major::kK>(
        d, weights + (i / 4 * kWeightBlockBytes + i % 4 * kStepBytes), rows + i % 4 * 32,
        adds || i > 0);
  }
  ptx::wgmma_commit();
}
#endif

template <int kSlabs, bool kForward, class Loader, class Epilogue, class Source, class Result>
__global__ void __launch_bounds__(kLoaderThreads, ProductTiling::kBlocksPerSm)
    layer_product(const Source source, const PackedWeight weight, const Result result,
                  const ProductTiling tiling) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Memory = ProductMemory<kSlabs, kForward>;
  extern __shared__ __align__(1024) char layer_product_shared[];
  char* const shared = layer_product_shared;
  char* const result_tile = shared + Memory::kResult;
  auto* const maps = reinterpret_cast<float4*>(shared + Memory::kMaps);
  const auto slot = [&](int number) {
    return shared + Memory::kWeights + number * Memory::kSlotBytes;
  };
  const int rows = tiling.rows, tiles = tiling.tiles();
  const int k_slabs = source.z.slabs();
  const bool streams = k_slabs > 2;
  // The kernel before this one made only the maps, except before a chain's first product.
  const bool starts_early = Loader::is_mapped(source);
  if (!starts_early) ptx::wait_for_earlier_kernels();
  Loader loader;
  loader.fetch(source, rows, tiling.first_row(blockIdx.y), 0);
  fetch_weights<kSlabs, kForward>(weight, 0, slot(0));
  if (k_slabs == 2) fetch_weights<kSlabs, kForward>(weight, 1, slot(1));
  Epilogue::fetch(result, rows, tiling.first_row(blockIdx.y), result_tile);
  if (starts_early) ptx::wait_for_earlier_kernels();
  Epilogue epilogue(result, Loader::load_maps(source, 0, k_slabs, maps));
  __syncthreads();

  typename ResultTile<kSlabs>::Accumulators d = {};
  int step = 0;
#pragma unroll 1
  for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const int next_tile = tile + gridDim.y;
#pragma unroll 1
    for (int k_slab = 0; k_slab < k_slabs; ++k_slab, ++step) {
      char* const operand = shared + step % 2 * kSlabBytes;
      loader.store(source, maps + k_slab * kSlab, operand);
      const bool is_last = k_slab + 1 == k_slabs, has_next = !is_last || next_tile < tiles;
      if (streams || is_last || step == 0) ptx::cp_async_wait_all();
      ptx::fence_proxy_async();
      const int next_slab = is_last ? 0 : k_slab + 1;
      if (has_next)
        loader.fetch(source, rows, tiling.first_row(is_last ? next_tile : tile), next_slab);
      __syncthreads();
      if (streams && has_next)
        fetch_weights<kSlabs, kForward>(weight, next_slab, slot((step + 1) % 2));
      start_product<kSlabs, kForward>(d, slot(streams ? step % 2 : k_slab), operand, k_slab > 0);
      ptx::wgmma_wait(d);
    }
    epilogue.run(result, d, rows, tiling.first_row(tile), result_tile);
    if (next_tile < tiles) Epilogue::fetch(result, rows, tiling.first_row(next_tile), result_tile);
  }
  epilogue.finish(result);
#else
  trap_on_this_architecture();
#endif
}

template <int kSlabs, bool kForward, class Loader, class Epilogue, class Source, class Result>
void launch_product(const Source& source, const PackedWeight& weight, const Result& result,
                    int result_slabs, const ProductTiling& tiling) {
  const auto kernel = layer_product<kSlabs, kForward, Loader, Epilogue, Source, Result>;
  constexpr int kMaps = ProductMemory<kSlabs, kForward>::kMaps;
  allow_shared_bytes(kernel, kMaps + kMostChannels / kSlab * kSlabMapBytes);
  const dim3 blocks(ceil_div(result_slabs, kSlabs), tiling.row_blocks);
  const size_t bytes = kMaps + source.z.slabs() * kSlabMapBytes;
  launch_pdl_in_graph("layer_product", kernel, {blocks, dim3(kLoaderThreads), bytes}, source,
                      weight, result, tiling);
}

template <bool kForward, class Loader, template <int> class Epilogue, class Source, class Result>
void launch_either_width(const Source& source, const PackedWeight& weight, const Result& result,
                         int result_slabs, const ProductTiling& tiling) {
  if (tiling.slabs == 1) {
    launch_product<1, kForward, Loader, Epilogue<1>>(source, weight, result, result_slabs, tiling);
  } else {
    launch_product<2, kForward, Loader, Epilogue<2>>(source, weight, result, result_slabs, tiling);
  }
}

void layer_forward(const Activations& x, const PackedWeight& weight, const ForwardResult& result,
                   const ProductTiling& tiling) {
  launch_either_width<true, ActivationLoader, ForwardEpilogue>(x, weight, result, result.z.slabs(),
                                                               tiling);
}

void layer_backward(const LayerGradient& dz, const PackedWeight& weight,
                    const BackwardResult& result, const ProductTiling& tiling) {
  const int slabs = result.g.slabs();
  if (dz.winners.data != nullptr) {
    launch_either_width<false, PooledGradientLoader, BackwardEpilogue>(dz, weight, result, slabs,
                                                                       tiling);
  } else {
    launch_either_width<false, GradientLoader, BackwardEpilogue>(dz, weight, result, slabs, tiling);
  }
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
