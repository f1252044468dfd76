#include "api/predictor.h"

#include <algorithm>

#include "core/cuda_check.h"
#include "graph/rules/inference_rules.h"
#include "models/stored_pointnet.h"
#include "ops/points/normalize.h"
#include "runtime/critical_points.h"

namespace onecu {
namespace {

std::shared_ptr<const Network> fused_network(const Graph& graph, const char* output,
                                             const Weights& weights, const ModelOptions& options) {
  const Target target =
      Target::of(graph.device(), {options.fp32 ? Precision::kFp32 : Precision::kFp16});
  return std::make_shared<Network>(graph, output, target, point_inference_rules(),
                                   weights.metadata());
}

}  // namespace

FirstGpuScope::FirstGpuScope(bool wanted) {
#if ONECU_WITH_CUDA
  if (!wanted || cudaGetDevice(&previous_) != cudaSuccess) return;
  if (previous_ != 0) ONECU_CUDA_CALL(cudaSetDevice(0));
#else
  static_cast<void>(wanted);
#endif
}

FirstGpuScope::~FirstGpuScope() {
  if (previous_ == 0) return;
#if ONECU_WITH_CUDA
  cudaSetDevice(previous_);
#endif
}

Device choose_device(ModelOptions::Device request) {
  if (request == ModelOptions::Device::kCpu) return Device::kCpu;
  if (request == ModelOptions::Device::kCuda) require_usable(Device::kCuda);
  return gpu_info().usable ? Device::kCuda : Device::kCpu;
}

Predictor::Predictor(const Weights& weights, const ModelOptions& options)
    : graph_(load_pointnet(weights, choose_device(options.device))),
      variant_(VariantWeights(weights).architecture().name),
      scores_(fused_network(graph_, "logp", weights, options)),
      features_(fused_network(graph_, "features", weights, options)),
      point_features_(
          Plan(graph_, {"point_features"}, Mode::kInference, Target::of(graph_.device()), {})),
      normalizes_(options.normalize || info().metadata.normalize) {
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
