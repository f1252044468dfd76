// What the kernels that prune an MLP chain tell each other. The bound is that of tile_bounds.h, for
// a last layer of up to 512 inputs; docs/pruning.md has the proof.
//
// They work through a batch a slice at a time. A slice is some of its groups of tiles, picked from
// all over the batch, so that the first slice shows whether pruning pays.
#pragma once

#include <cstdint>

#include "backends/mlp_chain_args.h"
#include "backends/tile_args.h"

namespace onecu {

constexpr int kMostPrunedChainOutputs = 4096;  // A list of them must fit shared memory.

// Of |m0| + |m1| + |m2| + |m3|.
constexpr float kChainModelMargin = 1.0F / 320;
static_assert(kChainModelMargin > 5.0F / 2048 + 1.0F / 4096, "the roundings of r and of the sums");

// The activations that keep the order of their inputs even as they are rounded: none, ReLU, a
// LeakyReLU whose slope is not negative, and a clamp.
struct RisingActivation {
  float slope, low, high;

  ONECU_HOST_DEVICE float operator()(float x) const { return fminf(fmaxf(leak(x), low), high); }
  // No input up to `x` gives more than this or `low`. For a NaN it is `high`.
  ONECU_HOST_DEVICE float upper_limit(float x) const { return fminf(leak(x), high); }

 private:
  ONECU_HOST_DEVICE float leak(float x) const { return x < 0 ? slope * x : x; }
};

struct alignas(8) PooledChannel {
  float norm;  // The length of its weights.
  float bias;
};

// A chain's last layer, in the form that pruning needs. Its weights and biases are all finite.
struct PooledLayer {
  // [outputs, k_tiles, 8]. Of each 32 inputs, piece t holds inputs 2t and 2t + 1 of every eight,
  // which is what lane 4g + t gives to two wgmma.
  const EightHalves* rows;
  const PooledChannel* channels;  // [padded outputs]
  const float* inverse_norms;     // Likewise, and 0 where the weights are all zero.
  RisingActivation activation;
};

struct alignas(16) SliceGroup {
  int first_tile;  // Among the batch's.
  int real_tiles;
  int cloud;
};

// bound_chain_tiles fills the arrays, in the slice's own order of groups.
struct ChainSlice {
  int first_group, most_groups;
  SliceGroup* groups;
  // [tiles, k_tiles, 32 lanes]: m0, -m1, -m2 and -m3, as B fragments of mma.sync.
  EightHalves* models;
  // [tiles, padded outputs], in halves: (w.m0 + |w.m1| + |w.m2| + |w.m3|) / |w|, with the margin.
  uint16_t* tops;
  int* next_step;  // From which the blocks of finish_chain_tiles claim their work.
  // If not null, finish_chain_tiles adds its products of a point and a channel to this.
  unsigned long long* products_made;

  // The host knows only a limit on a batch's groups.
  ONECU_HOST_DEVICE int group_count(const TileState& state) const {
    const int left = state.groups - first_group;
    return left < most_groups ? left : most_groups;
  }

  // Which of the batch's groups is the slice's group `number`.
  ONECU_HOST_DEVICE int batch_group(const TileState& state, int number) const {
    constexpr int kPrime = 40507;
    const int position = first_group + number;
    return state.groups < kPrime ? position * kPrime % state.groups : position;
  }
};

}  // namespace onecu
