// Clouds of xyz points, sorted into small tiles for the pruning kernels; see
// docs/pruning.md. No result depends on how good the tiles are, only the time.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/scalar.h"

namespace onecu {

constexpr int kTilePoints = 64;
constexpr int kGroupTiles = 32;      // Tiles come in groups that are all of one cloud.
constexpr int kChunkPoints = 32768;  // A larger cloud is sorted in parts.
constexpr int kPointsPerSample = 96;

struct alignas(16) TilePoint {
  float xyz[3];
  // Where it lies in the tile's box: byte k counts 256ths of the way along axis k.
  uint32_t place;
};

struct alignas(16) TileBox {
  float centre[3];
  int cloud;
  float reach[3];
  int end;  // One past the last real tile of this chunk. Later tiles of its group are padding.
};

// Every distinct point of a cloud is in one of its tiles, and a tile holds nothing else.
struct Tiles {
  int* group_count;
  TileBox* boxes;     // [tiles]
  TilePoint* points;  // [tiles, kTilePoints]

  // A few points from all over each cloud, as a batch of their own. An empty cloud gets a NaN.
  float* samples;           // [sample_rows, 3]
  int64_t* sample_offsets;  // [clouds + 1]

  static int64_t most_chunks(const Segments& s) { return s.rows / kChunkPoints + s.count; }
  static int64_t most_tiles(const Segments& s) {
    return (s.rows / (kGroupTiles * kTilePoints) + most_chunks(s)) * kGroupTiles;
  }
  static int64_t sample_rows(const Segments& s) { return s.rows / kPointsPerSample + s.count; }
};

}  // namespace onecu
