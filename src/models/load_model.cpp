#include "models/load_model.h"

#include "graph/nodes/log_softmax.h"
#include "graph/nodes/softmax.h"
#include "graph/stored/stored_graph.h"
#include "models/stored_pointnet.h"

namespace onecu {

LoadedModel load_model(const Weights& weights, Device device) {
  const ModelMetadata metadata = weights.metadata();
  if (metadata.graph.empty()) {
    return {load_pointnet(weights, device), {"logp"}, VariantWeights(weights).architecture().name};
  }
  LoadedModel model = load_stored_graph(weights, device);
  const int64_t width = model.graph.output_width(model.outputs[0]);
  const auto named = static_cast<int64_t>(metadata.class_names.size());
  // One output can be the score of the second of two classes.
  require(named == 0 || named == width || (named == 2 && width == 1), weights.origin(), ": has ",
          named, " class names for ", width, " outputs");
  return model;
}

bool is_classifier(const LoadedModel& model, const ModelMetadata& metadata) {
  const Graph& graph = model.graph;
  const int prediction = graph.output(model.outputs[0]);
  const Shape& row = graph[prediction].type.row;
  return row.rank() == 1 && row[0] > 1 &&
         (!metadata.class_names.empty() || graph.op<LogSoftmaxOp>(prediction) != nullptr ||
          graph.op<SoftmaxOp>(prediction) != nullptr);
}

}  // namespace onecu
