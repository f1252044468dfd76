#include "runtime/predictor.h"

#include "graph/nodes/cloud_max.h"
#include "graph/rules/inference_rules.h"
#include "models/load_model.h"

namespace onecu {
namespace {

ModelMetadata metadata_with(const Weights& weights, bool normalize) {
  ModelMetadata metadata = weights.metadata();
  metadata.normalize = metadata.normalize || normalize;
  return metadata;
}

// -1 if there is none.
int last_cloud_max(const Graph& graph) {
  int value = graph.size() - 1;
  while (value >= 0 && graph.op<CloudMaxOp>(value) == nullptr) --value;
  return value;
}

}  // namespace

Predictor::Predictor(const Weights& weights, Device device, Precision precision, bool normalize)
    : Predictor(load_model(weights, device), metadata_with(weights, normalize), precision) {}

Predictor::Predictor(const LoadedModel& model, const ModelMetadata& metadata, Precision precision)
    : variant_(model.name),
      model_(model, metadata, Target::of(model.graph.device(), {precision}),
             point_inference_rules()) {
  const int pool = last_cloud_max(model.graph);
  if (pool < 0 || !model.graph.sample_inputs().empty()) return;
  // No stored output has a space in its name.
  LoadedModel encoder{model.graph, {"global features"}, model.name};
  Graph& graph = encoder.graph;
  graph.add_output("global features", {&graph, pool});
  critical_points_ = std::make_unique<CriticalPoints>(model.graph, pool, model_.plan().target);
  features_ = std::make_unique<ModelRunner>(encoder, metadata, model_.plan().target,
                                            point_inference_rules());
}

void Predictor::require_features() const {
  require(
      features_ != nullptr,
      "only a model that takes just points, and pools them with a maximum, has global features");
}

Tensor Predictor::global_features(const Clouds& clouds) const {
  require_features();
  return features_->run(clouds)[0];
}

IndexTensor Predictor::critical_points(const Clouds& clouds) const {
  require_features();
  return critical_points_->find(clouds).to(clouds.device());
}

}  // namespace onecu
