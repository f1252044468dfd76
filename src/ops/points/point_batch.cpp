#include "ops/points/point_batch.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/point_mlp/pruned/sort_into_tiles.h"
#include "core/cuda_check.h"
#include "core/trace.h"

namespace onecu {
namespace {

constexpr int64_t kMaxLaunchRows = int64_t{1} << 28;  // Row and tile numbers then fit an int.
constexpr int64_t kMaxUploadValues = int64_t{16} << 20;

// Where pruning breaks even on uniform noise. Smaller clouds have tiles too wide to bound, and a
// smaller batch is over before it is sorted.
constexpr int64_t kRowsForEachCloud = 7000;
constexpr int64_t kRowsForBatch = 400000;

bool should_sort(const Clouds& clouds, Pruning pruning) {
  if (pruning == Pruning::kNever || clouds.channels() != 3) return false;
  return pruning == Pruning::kWherePossible ||
         clouds.rows() >= kRowsForBatch + kRowsForEachCloud * clouds.count();
}

// Returns the memory that `tiles` points into.
Buffer sort_piece(const Clouds& piece, Tiles& tiles) {
  const TraceRange range("sort");
  const Segments segments = piece.segments();
  const int64_t count = Tiles::most_tiles(segments);
  const int64_t samples = Tiles::sample_rows(segments);
  Buffer storage(count * (kTilePoints * sizeof(TilePoint) + sizeof(TileBox)) +
                     (segments.count + 1) * sizeof(int64_t) + samples * 3 * sizeof(float) +
                     sizeof(int),
                 Memory::kCuda);
  tiles.points = static_cast<TilePoint*>(storage.data());
  tiles.boxes = reinterpret_cast<TileBox*>(tiles.points + count * kTilePoints);
  tiles.sample_offsets = reinterpret_cast<int64_t*>(tiles.boxes + count);
  tiles.samples = reinterpret_cast<float*>(tiles.sample_offsets + segments.count + 1);
  tiles.group_count = reinterpret_cast<int*>(tiles.samples + samples * 3);
  ONECU_CUDA_ONLY(cuda::sort_into_tiles(piece.points().data(), segments, tiles));
  return storage;
}

}  // namespace

PointBatch::PointBatch(Clouds clouds, Pruning pruning)
    : clouds_(std::move(clouds)), sorted_(should_sort(clouds_, pruning)) {
  const bool at_once = clouds_.rows() > 0 && clouds_.rows() <= kMaxSortedRows;
  if (sorted_ && at_once && clouds_.device() == Device::kCuda)
    storage_ = sort_piece(clouds_, tiles_);
}

void PointBatch::for_each_piece(Device device, const Visit& visit) const {
  if (storage_.data() != nullptr) return visit(clouds_, 0, &tiles_);
  int64_t max_rows = sorted_ ? kMaxSortedRows : kMaxLaunchRows;
  if (clouds_.device() != device) {
    max_rows = std::min(max_rows, kMaxUploadValues / clouds_.channels());
  }
  onecu::for_each_piece(clouds_, device, max_rows, [&](const Clouds& piece, int64_t first_cloud) {
    Tiles tiles{};
    const Buffer storage = sorted_ ? sort_piece(piece, tiles) : Buffer();
    visit(piece, first_cloud, sorted_ ? &tiles : nullptr);
  });
}

}  // namespace onecu
