#include "training/fine_tuning.h"

#include <string>
#include <utility>

#include "graph/draw_parameters.h"
#include "models/stored_pointnet.h"
#include "training/fresh_weights.h"

namespace onecu {

MemoryWeights fresh_pointnet(int64_t channels, int64_t classes, RandomKey key) {
  const Graph graph = pointnet(Scope(), {}, channels, classes, 0, Device::kCpu);
  draw_parameters(graph, key);
  return state_dict(graph);
}

MemoryWeights fitted_to_classes(const Weights& initial, int64_t classes, RandomKey key) {
  const Graph graph = load_pointnet(initial, Device::kCpu);
  MemoryWeights weights = ParameterSet::of(graph).snapshot(0);
  const Node& scores = graph[graph[graph.output("logp")].inputs[0]];
  if (scores.type.width() != classes) {
    FreshWeights last(key);
    last.add_linear(scores.name, graph[scores.inputs[0]].type.width(), classes);
    for (const auto& tensor : last.tensors) weights.tensors[tensor.first] = tensor.second;
  }
  return named_as(initial, std::move(weights));
}

MemoryWeights named_as(const Weights& source, MemoryWeights snapshot) {
  const VariantWeights variant(source);
  MemoryWeights renamed;
  for (auto& tensor : snapshot.tensors) {
    const std::string name = variant.stored_name(tensor.first);
    const bool is_bias = name.substr(name.rfind('.')) == ".bias";
    if (!is_bias || source.contains(name)) renamed.tensors[name] = std::move(tensor.second);
  }
  return renamed;
}

}  // namespace onecu
