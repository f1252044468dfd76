#include "layers/point_pool.h"

#include <cmath>

#include "ops/cloud_max.h"
#include "ops/fill.h"

namespace onecu {

Tensor pool_points(const Clouds& clouds, const PointFunction& features, PoolWidths widths,
                   Device device, const Recorder& record) {
  // A GPU needs large pieces to be busy; a CPU does best with those that stay near its caches.
  const int64_t piece_values = int64_t{device == Device::kCuda ? 24 : 2} << 20;
  const int64_t piece_rows = record.on() ? clouds.rows() : piece_values / widths.widest;
  Tensor maxima = full({clouds.count(), widths.pooled}, -INFINITY, device);
  for_each_piece(clouds, device, piece_rows, [&](const Clouds& piece, int64_t first) {
    const Tensor own_maxima = maxima.slice(first, piece.count());
    mark_clouds_not_finite(own_maxima, piece);
    raise_to_cloud_max(own_maxima, piece.with_points(features(piece, first)));
  });
  return maxima;
}

}  // namespace onecu
