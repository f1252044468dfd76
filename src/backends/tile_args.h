// Clouds, sorted into small tiles for the pruning kernels; see docs/pruning.md. No result depends
// on how good the tiles are, only the time.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/config.h"
#include "core/scalar.h"

namespace onecu {

constexpr int kTilePoints = 64;
constexpr int kGroupTiles = 32;      // Tiles come in groups that are all of one cloud.
constexpr int kChunkPoints = 32768;  // A larger cloud is sorted in parts.

// The channels of the points that can be sorted.
constexpr int kLeastTileChannels = 3;
constexpr int kMostTileChannels = 6;

// A cloud's samples come in whole tiles of the dense kernels. It has one such batch, and one more
// for about every kRowsPerSampleBatch points.
constexpr int kSampleBatch = 128;
constexpr int kRowsPerSampleBatch = 24576;

// A box around a tile's points, which may be skewed. A point at place p in [-1, 1]^3 lies near
// centre + p1 reaches[0] + p2 reaches[1] + p3 reaches[2].
struct alignas(16) TileBox {
  float centre[kMostTileChannels];
  int cloud;
  int end;  // One past the last real tile of this chunk. Later tiles of its group are padding.
  float reaches[3][kMostTileChannels];
};

// What the kernels tell each other of a sorted batch. It starts as zeros.
struct TileState {
  int groups;
  // Set when the bound rules out too little. That pass and all later ones on these tiles are then
  // left to the dense kernel.
  int gave_up;
  int votes;  // Of this pass; see vote_on_giving_up().
};

// Every distinct point of a cloud is in one of its tiles, and a tile holds nothing else.
struct Tiles {
  int channels;
  // If set, repeated points are kept, and the plane of x has the number of each row instead.
  bool numbers_rows;
  int capacity;  // In tiles, as if no point were repeated.
  TileState* state;
  TileBox* boxes;  // [tiles]
  // [tiles, 1 + channels, kTilePoints]. A tile's first plane holds each point's place, as a word
  // whose byte k counts 256ths of the way along reaches[k]. The other planes hold its channels.
  float* planes;

  // A few points from all over each cloud, as a batch of their own. An empty cloud gets NaNs.
  float* samples;           // [sample_rows, channels]
  int64_t* sample_offsets;  // [clouds + 1]

  ONECU_HOST_DEVICE float* plane(unsigned tile, unsigned index) const {
    return planes + uint64_t{tile * (1 + channels) + index} * kTilePoints;
  }

  static int64_t most_chunks(const Segments& s) { return s.rows / kChunkPoints + s.count; }
  // The samples that come before those of row `row`, which belongs to cloud `cloud`.
  ONECU_HOST_DEVICE static int64_t samples_before(int64_t row, int64_t cloud) {
    return kSampleBatch * (row / kRowsPerSampleBatch + cloud);
  }
  static int64_t sample_rows(const Segments& s) { return samples_before(s.rows, s.count); }
};

}  // namespace onecu
