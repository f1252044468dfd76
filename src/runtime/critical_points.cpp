#include "runtime/critical_points.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/cloud_error.h"
#include "graph/rules/inference_rules.h"
#include "graph/rules/point_mlp_max.h"
#include "ops/reductions.h"
#include "runtime/classifier.h"

namespace onecu {
namespace {

IndexTensor find_layer_by_layer(const Executor& point_features, const Clouds& clouds) {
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

}  // namespace

CriticalPoints::CriticalPoints(Graph graph, int pool, const Target& target) {
  // No stored output has a space in its name.
  graph.add_output("critical points", {&graph, pool});
  graph.add_output("point features", {&graph, graph[pool].inputs[0]});
  point_features_ = std::make_unique<Executor>(
      Plan(graph, {"point features"}, Mode::kInference, Target::of(graph.device()), {}));
  Rules rules = point_inference_rules();
  rules.insert(rules.begin(), point_mlp_argmax_rule);
  const Plan plan(graph, {"critical points"}, Mode::kInference, target, rules);
  if (plan.steps.back().kernel == "point_mlp_argmax") {
    fused_ = std::make_unique<Network>(plan, ModelMetadata());
  }
}

IndexTensor CriticalPoints::find(const Clouds& clouds) const {
  if (fused_) {
    require_no_capture("finds critical points");
    IndexTensor winners({clouds.count(), fused_->info().classes}, Device::kCpu);
    if (find_fused(clouds, winners)) return winners;
  }
  require_finite_points(clouds);
  return find_layer_by_layer(*point_features_, clouds);
}

// Returns false if a cloud has no answer, or is too large.
bool CriticalPoints::find_fused(const Clouds& clouds, const IndexTensor& winners) const {
  constexpr int64_t kBatchRows = int64_t{1} << 22;
  constexpr int64_t kMostRows = int64_t{1} << 24;  // A float holds every index up to this.
  for (int64_t first = 0, count = 0; first < clouds.count(); first += count) {
    count = clouds_that_fit(clouds, first, clouds_within_budget(fused_->info()), kBatchRows);
    const Clouds batch = clouds.slice(first, count);
    if (batch.rows() > kMostRows) return false;
    const std::vector<float> found = fused_->forward(batch.to(Device::kCuda)).to_vector();
    if (std::any_of(found.begin(), found.end(), [](float x) { return std::isnan(x); }))
      return false;
    std::copy(found.begin(), found.end(), winners.slice(first, count).data());
  }
  return true;
}

}  // namespace onecu
