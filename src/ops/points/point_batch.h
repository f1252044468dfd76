// A batch on its way through the fused point kernels. Where pruning can pay, it holds the points
// sorted into tiles as well, once for all passes.
#pragma once

#include <cstdint>
#include <functional>

#include "backends/tile_args.h"
#include "core/clouds.h"
#include "ops/kernel_tier.h"

namespace onecu {

using Skipping = Pruning;  // Its name in the first release.

class PointBatch {
 public:
  // The most rows that are sorted at once. Sorting and pruning take about 70 bytes for each.
  static constexpr int64_t kMaxSortedRows = int64_t{1} << 23;

  // `tiles` is null for a piece that is not sorted.
  using Visit = std::function<void(const Clouds& piece, int64_t first_cloud, const Tiles* tiles)>;

  // NOLINTNEXTLINE(google-explicit-constructor): plain clouds are a batch.
  PointBatch(Clouds clouds, Pruning pruning = Pruning::kNever);

  const Clouds& clouds() const { return clouds_; }
  bool sorted() const { return sorted_; }

  // In pieces of bounded size, each on `device`. Clouds on the host, or of too many rows, are
  // sorted piece by piece, each time.
  void for_each_piece(Device device, const Visit& visit) const;

 private:
  Clouds clouds_;
  bool sorted_;
  Buffer storage_;  // Of tiles_, if they are of the whole batch.
  Tiles tiles_{};
};

}  // namespace onecu
