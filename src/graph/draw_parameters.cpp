#include "graph/draw_parameters.h"

#include <algorithm>
#include <cmath>

#include "layers/stored_tensor.h"
#include "ops/random.h"

namespace onecu {

void draw_parameters(const Graph& graph, RandomKey key) {
  ParameterList list;
  graph.list_parameters(list);
  // The most deeply nested modules draw first. A seed's weights, and so the resuming of stored
  // checkpoints, depend on this order.
  const auto depth = [](const ParameterList::Item& item) {
    return std::count(item.name.begin(), item.name.end(), '.');
  };
  std::stable_sort(list.items.begin(), list.items.end(),
                   [&](const auto& a, const auto& b) { return depth(a) > depth(b); });

  uint64_t draws = 0;
  std::string bias;  // Of the latest matrix.
  float bound = 0;
  for (const ParameterList::Item& item : list.items) {
    if (item.shape.rank() >= 2) {
      bound = 1 / std::sqrt(static_cast<float>(item.shape.product(1, item.shape.rank())));
      bias = item.name.substr(0, item.name.rfind('.')) + ".bias";
    } else if (item.name != bias) {
      continue;
    }
    item.value->copy_from(uniform(item.value->shape(), bound, key.fork(draws++), Device::kCpu));
  }
}

MemoryWeights state_dict(const Graph& graph) {
  ParameterList list;
  graph.list_parameters(list);
  MemoryWeights weights;
  for (const ParameterList::Item& item : list.items) {
    weights.tensors[item.name] = to_stored(item.value->reshape(item.shape));
  }
  return weights;
}

}  // namespace onecu
