#include "models/load_model.h"

#include "graph/nodes/cat.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/reshape.h"
#include "graph/nodes/softmax.h"
#include "graph/stored/stored_graph.h"
#include "models/presets/presets.h"
#include "models/stored_pointnet.h"

namespace onecu {
namespace {

LoadedModel pointnet_classifier(const Weights& weights, Device device) {
  const VariantWeights variant(weights);
  LoadedModel model{load_pointnet(weights, device), {"logp"}, variant.architecture().name};
  model.is_pointnet_classifier = true;
  Graph& graph = model.graph;
  if (graph.output_width("logp") == 1) {  // The log-softmax of one score would always be 0.
    graph.add_output("score", {&graph, graph[graph.output("logp")].inputs[0]});
    model.outputs = {"score"};
  }
  for (const std::string& name : variant.names()) {
    model.renamed[name] = variant.stored_name(name);
    const std::string counter = name.substr(0, name.rfind('.')) + ".num_batches_tracked";
    model.renamed[counter] = variant.stored_name(counter);
  }
  return model;
}

}  // namespace

LoadedModel load_model(const Weights& weights, Device device) {
  const ModelMetadata metadata = weights.metadata();
  if (metadata.graph.empty() && !is_preset(weights)) {
    return pointnet_classifier(weights, device);
  }
  LoadedModel model =
      metadata.graph.empty() ? load_preset(weights, device) : load_stored_graph(weights, device);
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
  const bool ends_in_softmax =
      graph.op<LogSoftmaxOp>(prediction) != nullptr || graph.op<SoftmaxOp>(prediction) != nullptr;
  return row.rank() == 1 && (metadata.class_names.size() > 1 || (ends_in_softmax && row[0] > 1));
}

Graph log_probabilities_of(const LoadedModel& model) {
  Graph graph = model.graph;
  Value x{&graph, graph.output(model.outputs[0])};
  if (graph.op<LogSoftmaxOp>(x.index) == nullptr) {
    // The scores before a softmax or a sigmoid keep the digits that tiny probabilities lose.
    const auto* last = graph.op<PointwiseOp>(x.index);
    const bool ends_in_sigmoid =
        x.width() == 1 && last != nullptr && last->function.function == PointwiseFunction::kSigmoid;
    if (ends_in_sigmoid || graph.op<SoftmaxOp>(x.index) != nullptr)
      x.index = graph[x.index].inputs[0];
    x = flatten(x);
    if (x.width() == 1) x = cat(pointwise(x, PointwiseFunction::kAffine, 0, 0), x);
    x = log_softmax(x);
  }
  graph.add_output(kLogProbabilities, x);
  return graph;
}

}  // namespace onecu
