// A weight's gradient is a product whose k runs down the rows of both operands. It is split among
// blocks, each of which keeps up to 2 x 2 slabs of the result and walks over its tiles of rows.
// Each 256 threads load one slab of either operand, and each warpgroup multiplies 64 x 64 results.
// Where there are two warpgroups for those, each takes half of a tile's rows. A second kernel adds
// the parts in a fixed order.
#include <algorithm>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/layer_chain/layer_weights.h"
#include "backends/cuda/layer_chain/result_tiles.cuh"
#include "backends/cuda/ptx/trap.cuh"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kWeightThreads = 2 * kLoaderThreads;

// It runs beside the kernel before it, which packs the input.
__global__ void __launch_bounds__(kLoaderThreads) pack_weights_kernel(const WeightPacking packing) {
  const PackedWeight to = packing.to[blockIdx.y];
  const int index = blockIdx.x * kLoaderThreads + threadIdx.x, pieces = to.in_slabs * kSlab / 8;
  const int out = index / pieces, in = index % pieces * 8;
  if (out < to.out_slabs * kSlab) {
    const WeightColumns::Run run = packing.from[blockIdx.y].run_at(out, in);
    float values[8], rests[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = i < run.count ? __ldcg(run.data + i) : 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) rests[i] = values[i] - nearest_half(values[i]);
    *reinterpret_cast<uint4*>(to.at(out, in)) = rounded_piece(values);
    *reinterpret_cast<uint4*>(to.at(out, in) + PackedWeight::kBlockHalves) = rounded_piece(rests);
  }
  ptx::wait_for_earlier_kernels();
}

void pack_weights(const WeightPacking& packing) {
  int64_t pieces = 0;
  for (int i = 0; i < packing.layers; ++i) {
    const PackedWeight& to = packing.to[i];
    pieces = std::max<int64_t>(pieces, to.out_slabs * to.in_slabs * PackedWeight::kBlockHalves / 8);
  }
  const dim3 blocks(ceil_div(pieces, kLoaderThreads), packing.layers);
  launch_pdl_in_graph("pack_weights", pack_weights_kernel, {blocks, dim3(kLoaderThreads), 0},
                      packing);
}

// A block's share of a weight's gradient, in slabs.
struct GradientBlock {
  int out_slabs, in_slabs;

  ONECU_HOST_DEVICE int parts() const { return out_slabs * in_slabs == 4 ? 1 : 2; }
  ONECU_HOST_DEVICE int stage_bytes() const { return (out_slabs + in_slabs) * kSlabBytes; }
};

template <class DzLoader>
__global__ void __launch_bounds__(kWeightThreads, 1)
    weight_gradient_parts(const LayerGradient dz, const Activations x, int rows,
                          const GradientBlock block, const GradientParts parts) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char weight_gradient_shared[];
  const int warpgroup = warpgroup_index(), half = warpgroup / 2;
  const bool loads_dz = half < block.out_slabs, loads_x = half < block.in_slabs;
  const int dz_slab = blockIdx.y * block.out_slabs + half;
  const int x_slab = blockIdx.x * block.in_slabs + half;
  float4* const dz_maps =
      reinterpret_cast<float4*>(weight_gradient_shared + 2 * block.stage_bytes()) +
      2 * half * kSlab;
  float4* const x_maps = dz_maps + kSlab;
  const bool splits_rows = block.parts() == 2;
  const int own_out = block.out_slabs == 2 ? half : 0;
  const int own_in = splits_rows ? (block.in_slabs == 2 ? half : 0) : warpgroup % 2;
  const int first_half = splits_rows ? warpgroup % 2 : 0, last_half = splits_rows ? first_half : 1;
  ptx::wait_for_earlier_kernels();

  DzLoader dz_loader;
  ActivationLoader x_loader;
  const auto fetch = [&](int first_row) {
    if (loads_dz) dz_loader.fetch(dz, rows, first_row, dz_slab);
    if (loads_x) x_loader.fetch(x, rows, first_row, x_slab);
  };
  fetch(blockIdx.z * kTileRows);
  const float scale = DzLoader::load_maps(dz, dz_slab, 1, dz_maps);
  ActivationLoader::load_maps(x, x_slab, 1, x_maps);
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x == 0) *parts.scale = scale;
  __syncthreads();

  float d[32] = {};
  int stage = 0;
#pragma unroll 1
  for (int row = blockIdx.z * kTileRows; row < rows; row += gridDim.z * kTileRows, stage ^= 1) {
    char* const dz_slabs = weight_gradient_shared + stage * block.stage_bytes();
    char* const x_slabs = dz_slabs + block.out_slabs * kSlabBytes;
    if (loads_dz) dz_loader.store(dz, dz_maps, dz_slabs + half * kSlabBytes);
    if (loads_x) x_loader.store(x, x_maps, x_slabs + half * kSlabBytes);
    ptx::fence_proxy_async();
    fetch(row + gridDim.z * kTileRows);
    __syncthreads();
#pragma unroll 1
    for (int rows_half = first_half; rows_half <= last_half; ++rows_half) {
      const int offset = rows_half * kSlabBytes / 2;
      const auto a =
          ptx::MatrixDescriptor::at(ptx::shared_address(dz_slabs) + own_out * kSlabBytes + offset);
      const auto b =
          ptx::MatrixDescriptor::at(ptx::shared_address(x_slabs) + own_in * kSlabBytes + offset);
      ptx::pin_registers(d);
      ptx::wgmma_fence();
#pragma unroll
      for (int bytes = 0; bytes < kSlabBytes / 2; bytes += 16 * kSwizzledRowBytes)
        ptx::wgmma_ordered<ptx::Major::kMn, ptx::Major::kMn>(d, a + bytes, b + bytes, true);
      ptx::wgmma_commit();
      ptx::wgmma_wait(d);
    }
  }

  write_gradient_part(d, parts, blockIdx.z * block.parts() + first_half,
                      blockIdx.y * block.out_slabs + own_out, blockIdx.x * block.in_slabs + own_in);
#else
  trap_on_this_architecture();
#endif
}

// A thread takes four results, and blockDim.y lanes share their parts.
__global__ void __launch_bounds__(kLoaderThreads)
    add_gradient_parts(const GradientParts parts, const ActivationMap* maps,
                       const float* bias_gradient, const WeightColumns result) {
  __shared__ float4 partial[kLoaderThreads];
  ptx::wait_for_earlier_kernels();
  const int fours = parts.outs * parts.ins / 4, four = blockIdx.x * blockDim.x + threadIdx.x;
  float4 sum{};
  const auto add = [&](float4 x) { sum.x += x.x, sum.y += x.y, sum.z += x.z, sum.w += x.w; };
#pragma unroll 8
  for (int64_t part = threadIdx.y; four < fours && part < parts.count; part += blockDim.y)
    add(reinterpret_cast<const float4*>(parts.data)[part * fours + four]);
  partial[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || four >= fours) return;
  for (int lane = 1; lane < blockDim.y; ++lane) add(partial[lane * blockDim.x + threadIdx.x]);
  const float sums[4] = {sum.x, sum.y, sum.z, sum.w}, unscale = 1 / *parts.scale;
  const int out = 4 * four / parts.ins, in = 4 * four % parts.ins;
  const WeightColumns::Run run = result.run_at(out, in);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i >= run.count) continue;
    run.data[i] = sums[i] * unscale +
                  (bias_gradient != nullptr ? bias_gradient[out] * maps[in + i].centre : 0);
  }
}

void weight_gradient(const LayerGradient& dz, const Activations& x, int rows,
                     const float* bias_gradient, const WeightColumns& result) {
  // A block that takes fewer would spend more time on its part than on its rows.
  constexpr int64_t kFewestTiles = 4;
  GradientParts parts{};
  GradientBlock block{};
  parts.outs = dz.z.stride, parts.ins = x.z.stride;
  block.out_slabs = std::min(dz.z.slabs(), 2), block.in_slabs = std::min(x.z.slabs(), 2);
  const int threads = block.out_slabs * block.in_slabs == 1 ? kLoaderThreads : kWeightThreads;
  dim3 blocks(ceil_div(x.z.slabs(), 2), ceil_div(dz.z.slabs(), 2));
  const int64_t places = gpu_info().multiprocessors * kWeightThreads / threads;
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t splits = std::max<int64_t>(places / (blocks.x * blocks.y), 1);
  blocks.z = ceil_div(tiles, std::max(ceil_div(tiles, splits), kFewestTiles));
  parts.count = blocks.z * block.parts();
  const int64_t floats = int64_t{parts.count} * parts.outs * parts.ins;
  const Tensor scratch({floats + 1}, Device::kCuda);
  parts.data = scratch.data(), parts.scale = scratch.data() + floats;

  const auto kernel = dz.winners.data != nullptr ? weight_gradient_parts<PooledGradientLoader>
                                                 : weight_gradient_parts<GradientLoader>;
  constexpr size_t kMapBytes = 4 * kSlabMapBytes;
  allow_shared_bytes(kernel, 8 * kSlabBytes + kMapBytes);
  launch_pdl_in_graph("weight_gradient", kernel,
                      {blocks, dim3(threads), 2 * block.stage_bytes() + kMapBytes}, dz, x, rows,
                      block, parts);
  add_weight_gradient(parts, x, bias_gradient, result);
}

void add_weight_gradient(const GradientParts& parts, const Activations& x,
                         const float* bias_gradient, const WeightColumns& result) {
  dim3 lanes(kLoaderThreads, 1);
  while (lanes.x > 8 && 8 * static_cast<int>(lanes.y) < parts.count) lanes.x /= 2, lanes.y *= 2;
  launch_pdl_in_graph("add_gradient_parts", add_gradient_parts,
                      {dim3(ceil_div(parts.outs * parts.ins / 4, lanes.x)), lanes, 0}, parts,
                      x.maps, bias_gradient, result);
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
