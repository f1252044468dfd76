// How a warp lists the channels that the slacks of bound_tiles_mma leave open.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_models.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace warp_layers {

constexpr int kListChannels = 1024;

// Lists those of the first `channels` whose slack does not exceed `residual`, and returns how many.
// Even and odd channels alternate for as long as both last, since they lie in different banks.
__device__ __forceinline__ int list_channels(const uint4* slacks, int channels, uint32_t residual,
                                             uint16_t* list) {
  const int lane = threadIdx.x % 32;
  const bool inside = 32 * lane < channels;
  uint32_t open = 0;  // Of the lane's 32 channels; even ones in the low half.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint4 eight_slacks = __ldg(slacks + (inside ? 4 * lane : 0) + i);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      open |= ~ptx::greater_halves(word(eight_slacks, j), residual) & half_pair::kLowestBits
                                                                          << (4 * i + j);
    }
  }
  uint32_t left[2] = {inside ? open & 0xffff : 0, inside ? open >> 16 : 0};
  const int own = __popc(left[0]) | __popc(left[1]) << 16;
  const int totals = __reduce_add_sync(~0U, own);
  const int before = warp_inclusive_sum(own) - own;
  const int paired = min(totals & 0xffff, totals >> 16);
  const int count = (totals & 0xffff) + (totals >> 16);
  __syncwarp();
  int ranks[2] = {before & 0xffff, before >> 16};
  while ((left[0] | left[1]) != 0) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int channel = 32 * lane + 62 + odd - 2 * __clz(left[odd] & -left[odd]);
      if (left[odd] != 0) list[ranks[odd] + min(ranks[odd] + odd, paired)] = channel;
      left[odd] &= left[odd] - 1;
      ++ranks[odd];
    }
  }
  for (int i = lane; i < kChannelsAhead; i += 32) list[count + i] = 0;
  __syncwarp();
  return count;
}

}  // namespace warp_layers
}  // namespace cuda
}  // namespace onecu
#endif
