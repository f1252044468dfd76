// A block of two warpgroups keeps the whole weight in shared memory and its gradient in registers,
// and walks over tiles of 128 rows. Each slab of dz enters both products, which run while the next
// slab is formed. With two slabs of inputs each warpgroup takes one, and with one, half of the
// rows.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/layer_chain/both_gradients.h"
#include "backends/cuda/layer_chain/result_tiles.cuh"
#include "backends/cuda/ptx/trap.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// Shared memory holds two slabs of dz; the input's z for this tile, which the result replaces, and
// for the next; this tile's activations; the weight; and the maps. kOut and kIn count slabs.
template <int kOut, int kIn>
struct BothGradientsMemory {
  static constexpr int kTileBytes = kIn * kSlabBytes;
  static constexpr int kInputs = 2 * kSlabBytes;
  static constexpr int kActivations = kInputs + 2 * kTileBytes;
  static constexpr int kWeights = kActivations + kTileBytes;
  static constexpr int kMaps = kWeights + kOut * kIn * kWeightBlockBytes;
  static constexpr int kBytes = kMaps + (kOut + kIn) * kSlabMapBytes;
  static constexpr int kBlocksPerSm = both_gradients_blocks_per_sm(kOut, kIn);
  static_assert(kBlocksPerSm * (kBytes + 1024) <= 228 * 1024, "");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Slabs of outputs that the layer lacks become zeros.
template <int kOut, int kIn>
__device__ __forceinline__ void fetch_whole_weight(const PackedWeight& weight, char* to) {
#pragma unroll
  for (int block = 0; block < kOut * kIn; ++block) {
    const bool exists = block / kIn < weight.out_slabs;
    const auto* from =
        reinterpret_cast<const char*>(weight.block(exists ? block / kIn : 0, block % kIn));
#pragma unroll
    for (int byte = 0; byte < kWeightBlockBytes; byte += 16 * kLoaderThreads) {
      const int own = byte + 16 * threadIdx.x;
      ptx::cp_async_zfill(ptx::shared_address(to) + block * kWeightBlockBytes + own, from + own,
                          exists);
    }
  }
}

// The addresses are those of one slab of dz, of the activations, and of that slab's weights.
template <int kIn>
__device__ __forceinline__ void start_both_products(typename ResultTile<kIn>::Accumulators& dx,
                                                    float (&dw)[32], uint32_t dz, uint32_t x,
                                                    uint32_t weights, bool adds) {
  using Tile = ResultTile<kIn>;
  constexpr int kStepBytes = 16 * kSwizzledRowBytes;
  const int first = Tile::row() * kSwizzledRowBytes;
  const auto own_dz = ptx::MatrixDescriptor::at(dz + first);
  const auto own_x = ptx::MatrixDescriptor::at(x + Tile::slab() * kSlabBytes + first);
  const auto own_weights = ptx::MatrixDescriptor::at(weights + Tile::slab() * kWeightBlockBytes);
  ptx::pin_registers(dx);
  ptx::pin_registers(dw);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < kSlab / 16; ++i) {
    ptx::wgmma_ordered<ptx::Major::kMn, ptx::Major::kK>(dx, own_weights + i * kStepBytes,
                                                        own_dz + 32 * i, adds || i > 0);
  }
#pragma unroll
  for (int i = 0; i < Tile::kRows / 16; ++i) {
    ptx::wgmma_ordered<ptx::Major::kMn, ptx::Major::kMn>(dw, own_dz + i * kStepBytes,
                                                         own_x + i * kStepBytes, true);
  }
  ptx::wgmma_commit();
}
#endif

template <int kOut, int kIn, class DzLoader>
__global__ void __launch_bounds__(kLoaderThreads, BothGradientsMemory<kOut, kIn>::kBlocksPerSm)
    both_gradients(const LayerGradient dz, const PackedWeight weight, const BackwardResult result,
                   const GradientParts parts, const ProductTiling tiling) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Memory = BothGradientsMemory<kOut, kIn>;
  using Tile = ResultTile<kIn>;
  extern __shared__ __align__(1024) char both_gradients_shared[];
  char* const shared = both_gradients_shared;
  auto* const dz_maps = reinterpret_cast<float4*>(shared + Memory::kMaps);
  float4* const x_maps = dz_maps + kOut * kSlab;
  const auto input = [&](int turn) { return shared + Memory::kInputs + turn * Memory::kTileBytes; };
  const int rows = tiling.rows, tiles = tiling.tiles();

  DzLoader loader;
  loader.fetch(dz, rows, tiling.first_row(blockIdx.y), 0);
  Tile::start_copy(result.x.z, rows, tiling.first_row(blockIdx.y), input(0));
  fetch_whole_weight<kOut, kIn>(weight, shared + Memory::kWeights);
  ptx::wait_for_earlier_kernels();  // The one before this made only the maps.
  ActivationLoader::load_maps(result.x, 0, kIn, x_maps);
  BackwardEpilogue<kIn> epilogue(result, DzLoader::load_maps(dz, 0, kOut, dz_maps));
  __syncthreads();

  typename Tile::Accumulators dx = {};
  float dw[kOut][32] = {};
#pragma unroll 1
  for (int tile = blockIdx.y, turn = 0; tile < tiles; tile += gridDim.y, turn ^= 1) {
    const int first_row = tiling.first_row(tile), next_tile = tile + gridDim.y;
    ptx::cp_async_wait_all();
#pragma unroll
    for (int slab = 0; slab < kIn; ++slab) {
      ActivationLoader x;
      x.fetch(result.x, rows, first_row, slab, input(turn) + slab * kSlabBytes);
      x.store(result.x, x_maps + slab * kSlab, shared + Memory::kActivations + slab * kSlabBytes);
    }
#pragma unroll
    for (int slab = 0; slab < kOut; ++slab) {
      char* const operand = shared + slab % 2 * kSlabBytes;
      loader.store(dz, dz_maps + slab * kSlab, operand);
      ptx::fence_proxy_async();
      if (slab + 1 < kOut) {
        loader.fetch(dz, rows, first_row, slab + 1);
      } else if (next_tile < tiles) {
        // No copy is in flight at a fence, which would wait for it.
        Tile::start_copy(result.x.z, rows, tiling.first_row(next_tile), input(turn ^ 1));
        loader.fetch(dz, rows, tiling.first_row(next_tile), 0);
      }
      if (slab > 0) ptx::wgmma_wait();
      __syncthreads();
      start_both_products<kIn>(
          dx, dw[slab], ptx::shared_address(operand),
          ptx::shared_address(shared) + Memory::kActivations,
          ptx::shared_address(shared) + Memory::kWeights + slab * kIn * kWeightBlockBytes,
          slab > 0);
    }
    ptx::wgmma_wait(dx);
    epilogue.run(result, dx, rows, first_row, input(turn));
  }
  epilogue.finish(result);
#pragma unroll
  for (int slab = 0; slab < kOut; ++slab) {
    ptx::pin_registers(dw[slab]);
    write_gradient_part(dw[slab], parts, Tile::part(), slab, Tile::slab());
  }
#else
  trap_on_this_architecture();
#endif
}

template <int kOut, int kIn>
void launch_both_gradients(const LayerGradient& dz, const PackedWeight& weight,
                           const BackwardResult& result, const GradientParts& parts,
                           const ProductTiling& tiling) {
  const auto kernel = dz.winners.data != nullptr ? both_gradients<kOut, kIn, PooledGradientLoader>
                                                 : both_gradients<kOut, kIn, GradientLoader>;
  constexpr size_t kBytes = BothGradientsMemory<kOut, kIn>::kBytes;
  allow_shared_bytes(kernel, kBytes);
  launch_pdl_in_graph("both_gradients", kernel,
                      {dim3(1, tiling.row_blocks), dim3(kLoaderThreads), kBytes}, dz, weight,
                      result, parts, tiling);
}

template <int kIn>
auto both_gradients_launcher(int out_slabs) {
  if (out_slabs == 1) return &launch_both_gradients<1, kIn>;
  if (out_slabs == 2) return &launch_both_gradients<2, kIn>;
  return &launch_both_gradients<4, kIn>;
}

void layer_both_gradients(const LayerGradient& dz, const PackedWeight& weight,
                          const BackwardResult& result, const GradientParts& parts,
                          const ProductTiling& tiling) {
  const auto launch = weight.in_slabs == 1 ? both_gradients_launcher<1>(weight.out_slabs)
                                           : both_gradients_launcher<2>(weight.out_slabs);
  launch(dz, weight, result, parts, tiling);
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
