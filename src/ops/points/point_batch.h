// A batch on its way through the fused point kernels. Where pruning can pay, it holds the points
// sorted into tiles as well, once for all passes. Use one from one thread at a time.
#pragma once

#include <cstdint>
#include <functional>

#include "backends/tile_args.h"
#include "core/clouds.h"
#include "ops/kernel_tier.h"

namespace onecu {

using Skipping = Pruning;  // Its name in the first release.

// Whether the GPU can sort points of so many channels into tiles.
constexpr bool can_sort(int64_t channels) {
  return channels >= kLeastTileChannels && channels <= kMostTileChannels;
}

// Sorts clouds on the GPU, and returns the memory that `tiles` points into.
Buffer sort_into_tiles(const Clouds& piece, Tiles& tiles);

class PointBatch {
 public:
  // The most rows that are sorted at once. Sorting and pruning take about 70 bytes for each.
  static constexpr int64_t kMaxSortedRows = int64_t{1} << 23;

  // `tiles` is null for a piece that is not sorted.
  using Visit = std::function<void(const Clouds& piece, int64_t first_cloud, const Tiles* tiles)>;

  // NOLINTNEXTLINE(google-explicit-constructor): plain clouds are a batch.
  PointBatch(Clouds clouds, Pruning pruning = Pruning::kNever);

  const Clouds& clouds() const { return clouds_; }
  // Whether the GPU's kernels get it in tiles, and whether the CPU's get it in k-d order.
  bool sorted() const { return sorted_; }
  bool ordered() const { return ordered_; }

  // In pieces of bounded size, each on `device`. Clouds on the host, or of too many rows, are
  // sorted piece by piece, each time. If ordered(), the CPU's pieces come from cpu::in_kd_order().
  void for_each_piece(Device device, const Visit& visit) const;

 private:
  void for_each_cpu_piece(const Visit& visit) const;

  Clouds clouds_;
  bool sorted_, ordered_;
  mutable Clouds in_order_;  // Made on first use, if it is of the whole batch.
  Buffer storage_;           // Of tiles_, if they are of the whole batch.
  Tiles tiles_{};
};

}  // namespace onecu
