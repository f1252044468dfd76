#include "ops/points/point_batch.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kd_order.h"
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
constexpr int64_t kCpuRowsForEachCloud = 2000;

bool should_sort(const Clouds& clouds, Pruning pruning) {
  if (pruning == Pruning::kNever || !can_sort(clouds.channels())) return false;
  return pruning == Pruning::kWherePossible ||
         clouds.rows() >= kRowsForBatch + kRowsForEachCloud * clouds.count();
}

bool should_order(const Clouds& clouds, Pruning pruning) {
  if (pruning == Pruning::kNever || clouds.device() != Device::kCpu) return false;
  return pruning == Pruning::kWherePossible ||
         clouds.rows() >= kCpuRowsForEachCloud * clouds.count();
}

}  // namespace

Buffer sort_into_tiles(const Clouds& piece, Tiles& tiles) {
  const TraceRange range("sort");
  const Segments segments = piece.segments();
  int64_t count = kGroupTiles;  // No kernel can be launched for none.
  for (int64_t cloud = 0; cloud < piece.count(); ++cloud) {
    const int64_t size = piece.size(cloud),
                  parts = std::max<int64_t>(ceil_div(size, kChunkPoints), 1);
    count += parts * round_up(ceil_div(size, parts * kTilePoints), kGroupTiles);
  }
  const int64_t samples = Tiles::sample_rows(segments);
  const int64_t channels = piece.channels(), plane_values = count * (1 + channels) * kTilePoints;
  Buffer storage(plane_values * sizeof(float) + count * sizeof(TileBox) +
                     (segments.count + 1) * sizeof(int64_t) + samples * channels * sizeof(float) +
                     sizeof(TileState),
                 Memory::kCuda);
  tiles.channels = static_cast<int>(channels), tiles.capacity = static_cast<int>(count);
  tiles.planes = static_cast<float*>(storage.data());
  tiles.boxes = reinterpret_cast<TileBox*>(tiles.planes + plane_values);
  tiles.sample_offsets = reinterpret_cast<int64_t*>(tiles.boxes + count);
  tiles.samples = reinterpret_cast<float*>(tiles.sample_offsets + segments.count + 1);
  tiles.state = reinterpret_cast<TileState*>(tiles.samples + samples * channels);
  ONECU_CUDA_ONLY(cuda::sort_into_tiles(piece.points().data(), segments, tiles));
  return storage;
}

PointBatch::PointBatch(Clouds clouds, Pruning pruning)
    : clouds_(std::move(clouds)),
      sorted_(should_sort(clouds_, pruning)),
      ordered_(should_order(clouds_, pruning)) {
  const bool at_once = clouds_.rows() > 0 && clouds_.rows() <= kMaxSortedRows;
  if (sorted_ && at_once && clouds_.device() == Device::kCuda)
    storage_ = sort_into_tiles(clouds_, tiles_);
}

void PointBatch::for_each_cpu_piece(const Visit& visit) const {
  const int64_t max_rows = ordered_ ? kMaxSortedRows : kMaxLaunchRows;
  onecu::for_each_piece(clouds_, Device::kCpu, max_rows, [&](const Clouds& piece, int64_t first) {
    if (!ordered_) return visit(piece, first, nullptr);
    if (clouds_.rows() > max_rows) return visit(cpu::in_kd_order(piece), first, nullptr);
    if (in_order_.count() == 0) in_order_ = cpu::in_kd_order(piece);
    visit(in_order_, first, nullptr);
  });
}

void PointBatch::for_each_piece(Device device, const Visit& visit) const {
  if (storage_.data() != nullptr) return visit(clouds_, 0, &tiles_);
  if (device == Device::kCpu) return for_each_cpu_piece(visit);
  int64_t max_rows = sorted_ ? kMaxSortedRows : kMaxLaunchRows;
  if (clouds_.device() != device) {
    max_rows = std::min(max_rows, kMaxUploadValues / clouds_.channels());
  }
  onecu::for_each_piece(clouds_, device, max_rows, [&](const Clouds& piece, int64_t first_cloud) {
    Tiles tiles{};
    const Buffer storage = sorted_ ? sort_into_tiles(piece, tiles) : Buffer();
    visit(piece, first_cloud, sorted_ ? &tiles : nullptr);
  });
}

}  // namespace onecu
