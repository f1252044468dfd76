// What finish_chain_tiles does with h, the last layer's input: it measures how far h is from the
// tile's model, and lays it out for the products.
#pragma once

#include "backends/cuda/mlp_chain/pruned/step_queue.cuh"
#include "backends/cuda/mlp_chain/rows.cuh"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/ptx/float_maximum.cuh"
#include "backends/cuda/tile/swizzle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {
namespace chain_finish {

// A thread's part of h, in registers.
template <int kKTiles>
class PooledInput {
 public:
  __device__ __forceinline__ PooledInput(OperandStash stash, int k_tiles) : k_tiles_(k_tiles) {
#pragma unroll
    for (int step = 0; step < 4 * kKTiles; ++step)
      h_[step] = step < 4 || step / 4 < k_tiles ? stash[step] : uint4{};
  }

  // Returns the bits of the warp's greatest |r| squared; see longest_residual() in tile_models.cuh.
  __device__ __forceinline__ unsigned longest_residual(float2 places, const uint4* model) const {
    const uint2 factors{warp_layers::place_factors(__float_as_uint(places.x)),
                        warp_layers::place_factors(__float_as_uint(places.y))};
    const uint2 low = lane_pair() < 2 ? factors : uint2{},
                high = lane_pair() < 2 ? uint2{} : factors;
    float upper = 0, lower = 0;
#pragma unroll
    for (int k = 0; k < kKTiles; ++k) {
      if (k > 0 && k >= k_tiles_) break;
      uint4 columns = model[32 * k + threadIdx.x % 32];
      uint2 squares{};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint4& h = h_[4 * k + i / 2];
        const uint2 r = ptx::mma_halves(i % 2 == 0 ? low : high, warp_layers::word(columns, i / 2),
                                        i % 2 == 0 ? uint2{h.x, h.y} : uint2{h.z, h.w});
        squares = {ptx::fma_halves(r.x, r.x, squares.x), ptx::fma_halves(r.y, r.y, squares.y)};
      }
      const float2 a = ptx::from_halves(squares.x), b = ptx::from_halves(squares.y);
      upper += a.x + a.y, lower += b.x + b.y;
    }
    return __reduce_max_sync(~0U, max(__float_as_uint(warp_layers::sum_over_pairs(upper)),
                                      __float_as_uint(warp_layers::sum_over_pairs(lower))));
  }

  // `step_points` is [k_tiles, the step's points, 64 inputs], in the 128-byte swizzle.
  __device__ __forceinline__ void store(const char* step_points) const {
    constexpr int kTileBytes = kTilePoints * kSwizzledRowBytes;
    const char* const own = step_points + threadIdx.x / 128 * kTileBytes;
#pragma unroll
    for (int step = 0; step < 4 * kKTiles; ++step) {
      if (step >= 4 && step / 4 >= k_tiles_) break;
      const uint32_t words[4] = {h_[step].x, h_[step].y, h_[step].z, h_[step].w};
      ptx::stmatrix(fragment_in_slab(own, step % 4) + step / 4 * kStepTiles * kTileBytes, words);
    }
    ptx::fence_proxy_async();
  }

 private:
  const int k_tiles_;
  uint4 h_[4 * kKTiles];
};

// An upper bound on a tile's |r|, from longest_residual() of its four warps. In fp16, each of a
// residual's squares may lose 2^-25 to underflow.
__device__ __forceinline__ float residual_bound(uint4 longest, int k_tiles) {
  const unsigned bits = max(max(longest.x, longest.y), max(longest.z, longest.w));
  const float underflow = static_cast<float>(k_tiles * kChainTileK) / (1 << 24);
  return kLengthMargin * ptx::rough_sqrt(__uint_as_float(bits) + underflow);
}

// What the dense kernel gives for a cloud in which a value is not finite. A residual is finite
// unless its h is not, or it has overflowed, so the stash seldom needs a look.
__device__ __forceinline__ void spoil_if_not_finite(const RowState& rows, unsigned longest_residual,
                                                    int k_tiles, float* maxima, int width) {
  bool is_spoiled = rows.spoiled != 0;
  if (!is_finite(__uint_as_float(longest_residual))) {
#pragma unroll 1
    for (int i = 0; i < 16 * k_tiles; ++i) {
      const auto* words = reinterpret_cast<const uint32_t*>(&rows.stash[i / 4]);
      if (!half_pair::both_are_finite(words[i % 4])) is_spoiled = true;
    }
  }
  if (!__any_sync(~0U, is_spoiled)) return;
#pragma unroll 1
  for (int channel = threadIdx.x % 32; channel < width; channel += 32)
    ptx::atomic_max_not_negative(maxima + channel, __int_as_float(0x7fffffff));
}

}  // namespace chain_finish
}  // namespace cuda
}  // namespace onecu
#endif
