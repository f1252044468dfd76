#include "runtime/critical_points.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/cloud_error.h"
#include "ops/reductions.h"

namespace onecu {

IndexTensor find_critical_points(const Executor& point_features, const Clouds& clouds) {
  constexpr int64_t kGroupClouds = 256;
  const Plan& plan = point_features.plan();
  const int64_t width = plan.graph[plan.outputs[0]].type.width();
  IndexTensor argmax({clouds.count(), width}, Device::kCpu);

  for (int64_t start = 0; start < clouds.count(); start += kGroupClouds) {
    const Clouds group = clouds.slice(start, std::min(kGroupClouds, clouds.count() - start));
    std::vector<float> best(group.count() * width, -INFINITY);
    std::vector<int64_t> rows_seen(group.count());

    const auto take_better = [&](int64_t cloud, const Tensor& features) {
      const MaxResult found = max_with_index(features, 0);
      const std::vector<float> values = found.values.to_vector();
      const std::vector<int32_t> rows = found.indices.to_vector();
      if (group.size(cloud) > std::numeric_limits<int32_t>::max()) {
        throw CloudError(start + cloud, "has too many points for 32-bit indices");
      }
      for (int64_t j = 0; j < width; ++j) {
        if (!std::isfinite(values[j])) throw CloudError(start + cloud, "overflows fp32");
        if (values[j] <= best[cloud * width + j]) continue;
        best[cloud * width + j] = values[j];
        argmax.data()[(start + cloud) * width + j] = rows_seen[cloud] + rows[j];
      }
      rows_seen[cloud] += features.size(0);
    };
    point_features.for_each_piece_of_output(group, [&](const Clouds& features, int64_t first) {
      for (int64_t i = 0; i < features.count(); ++i)
        take_better(first + i, features.slice(i, 1).points());
    });
  }
  return argmax;
}

}  // namespace onecu
