// What the GPU's pruning kernels know of each tile. docs/pruning.md has the proof, and the
// reasons for the margins.
//
// Over a small tile, the last layer's input h is nearly linear in a point's place p in [-1, 1]^3:
// h = m0 + p1 m1 + p2 m2 + p3 m3 + r, with a short r. So for a channel with weights w,
//
//   w.h <= w.m0 + |w.m1| + |w.m2| + |w.m3| + |w| |r|
//
//   1. The dense kernel runs on the samples. That gives every maximum a floor.
//   2. bound_tiles makes each tile's model m, and finds each channel's slack: how long r would have
//      to be for the channel to pass its floor.
//   3. finish_tiles computes h, measures the tile's longest r, and multiplies only the channels
//      whose slack is no more than that. The maxima then have the dense kernel's bits.
//   4. If finish_tiles gave up, because too many channels were open, the dense kernel runs.
//
// Each tier has its own bound_tiles and finish_tiles, and its own layout of the models and slacks.
// wgmma orders the steps differently; see cuda/point_mlp/pruned/wgmma/tile_tops.h.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "backends/tile_args.h"

namespace onecu {

constexpr float kModelMargin = 1.0F / 384;  // Of |m0| + |m1| + |m2| + |m3|.
constexpr float kLengthMargin = 1.02F;
constexpr float kUnderflowMargin = 1.0F / 131072;  // Added to |r| squared.
static_assert(kModelMargin > 5.0F / 2048 + 1.0F / 16384, "the roundings of r and of the sums");

// A model is fitted to h at the corners of the tile's box, drawn in to this share of its size. Any
// model would be right; this one is tight.
constexpr float kCornerDistance = 0.88F;
static_assert(kCornerDistance > 0 && kCornerDistance <= 1, "the corners lie within the box");

struct alignas(16) TileModel {
  uint32_t pairs[4 * kWideWidth / 2];  // Of halves: m0, -m1, -m2 and -m3.
};

struct TileBounds {
  const float* inverse_norms;  // 1 / |w| for each padded channel.
  TileModel* models;
  uint16_t* slacks;  // Halves: [tiles, slack_stride].
  int slack_stride;  // The padded channels.
  // These two are only for wgmma, which gathers rows.
  const void* last_in_lanes;  // The last weight again, in PackOrder::kLanes.
  bool ends_in_relu;          // Then a product below minus its bias need not be found.
  // If not null, finish_tiles adds its products of a point and a channel to this.
  unsigned long long* products_made;
};

}  // namespace onecu
