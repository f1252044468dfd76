#include "runtime/predictor.h"

#include <algorithm>

#include "graph/rules/inference_rules.h"
#include "models/stored_pointnet.h"
#include "ops/points/normalize.h"
#include "runtime/critical_points.h"

namespace onecu {
namespace {

std::shared_ptr<const Network> fused_network(const Graph& graph, const char* output,
                                             const Weights& weights, Precision precision) {
  const Target target = Target::of(graph.device(), {precision});
  return std::make_shared<Network>(graph, output, target, point_inference_rules(),
                                   weights.metadata());
}

}  // namespace

Predictor::Predictor(const Weights& weights, Device device, Precision precision, bool normalize)
    : graph_(load_pointnet(weights, device)),
      variant_(VariantWeights(weights).architecture().name),
      scores_(fused_network(graph_, "logp", weights, precision)),
      features_(fused_network(graph_, "features", weights, precision)),
      point_features_(
          Plan(graph_, {"point_features"}, Mode::kInference, Target::of(graph_.device()), {})),
      normalizes_(normalize || info().metadata.normalize) {
  synchronize(info().device);  // Calls may come on any stream.
}

Clouds Predictor::checked(const Tensor& points, const std::vector<int64_t>& offsets) const {
  require(points.device() == Device::kCpu || info().device == Device::kCuda,
          "the clouds are on the GPU and the model is on the CPU");
  Clouds clouds(points, offsets);
  require_usable_sizes(clouds, info());
  return clouds;
}

Clouds Predictor::prepare(const Tensor& points, const std::vector<int64_t>& offsets) const {
  if (!normalizes_) return checked(points, offsets);
  Clouds clouds = checked(Tensor(points.shape(), points.device()), offsets);
  normalize_into(clouds, points);
  return clouds;
}

Clouds Predictor::prepare(const TensorOf<double>& points,
                          const std::vector<int64_t>& offsets) const {
  require(normalizes_, "float64 points are taken only by a model that normalises them");
  Clouds clouds = checked(Tensor(points.shape(), points.device()), offsets);
  normalize_into(clouds, points);
  return clouds;
}

IndexTensor Predictor::critical_points(const Clouds& clouds) const {
  require_finite_points(clouds);
  return find_critical_points(point_features_, clouds).to(clouds.device());
}

Tensor Predictor::Runner::run(const Clouds& clouds) const {
  // The CPU keeps nothing between calls, so it takes no lock that a child of fork could inherit.
  if (network->info().device == Device::kCpu) return Classifier(network).predict(clouds);
  if (clouds.device() == Device::kCpu) {
    require_no_capture("takes clouds from the host");
    const std::lock_guard<std::mutex> lock(mutex_);
    return classifier_.predict(clouds);
  }
  const NetworkInfo& info = network->info();
  const int64_t step = clouds_within_budget(info);
  if (clouds.count() > 0 && clouds.count() <= step) return network->forward(clouds);
  Tensor rows({clouds.count(), info.classes}, Device::kCuda);
  for (int64_t first = 0; first < clouds.count(); first += step) {
    const Clouds batch = clouds.slice(first, std::min(step, clouds.count() - first));
    rows.slice(first, batch.count()).copy_from_async(network->forward(batch));
  }
  return rows;
}

}  // namespace onecu
