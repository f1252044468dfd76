// A short way to write networks of point layers, with seeded weights.
#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "graph/nodes/add.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/layer_norm.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/search.h"
#include "graph/nodes/transform.h"
#include "ops/random.h"

namespace onecu {

class ChainNetwork {
 public:
  using Widths = std::vector<int64_t>;

  Value dense(Value x, int64_t out) { return linear(next_name(), x, out); }
  Value norm(Value x) { return batch_norm(next_name(), x); }
  Value row_norm(Value x) { return layer_norm(next_name(), x); }

  // Each with a BatchNorm and a ReLU.
  Value layers(Value x, const Widths& widths) {
    for (const int64_t width : widths) x = relu(norm(dense(x, width)));
    return x;
  }
  Value normalized_layers(Value x, const Widths& widths) {
    for (const int64_t width : widths) x = relu(row_norm(dense(x, width)));
    return x;
  }

  // Turns the first k channels by a matrix near the identity.
  Value turned(Value x, int64_t k) {
    const Value offsets = dense(cloud_max(layers(x, {16})), k * k);
    return transform(
        x, add_identity(pointwise(offsets, PointwiseFunction::kAffine, 0.1F / std::sqrt(k)), k));
  }

  // The norms get scales of either sign, and statistics that matter.
  static void randomize(const Graph& graph) {
    ParameterList list;
    graph.list_parameters(list);
    uint64_t seed = 0;
    for (const ParameterList::Item& item : list.items) {
      const Tensor& tensor = *item.value;
      const bool is_scale = tensor.rank() == 1 && item.name.find(".weight") != std::string::npos;
      const bool is_variance = item.name.find("running_var") != std::string::npos;
      const float bound =
          tensor.rank() == 2 ? std::sqrt(6.0F / static_cast<float>(tensor.size(1))) : 0.3F;
      std::vector<float> values =
          uniform(tensor.shape(), bound, RandomKey(++seed), Device::kCpu).to_vector();
      for (size_t i = 0; i < values.size() && (is_scale || is_variance); ++i)
        values[i] += is_scale && i % 5 == 2 ? -1 : 1;
      tensor.copy_from(Tensor::from_vector(values, tensor.shape(), Device::kCpu));
    }
  }

  // Its output is "y".
  static Graph build(const std::function<Value(ChainNetwork&, Value)>& body, int64_t channels,
                     Device device) {
    Graph graph(device);
    ChainNetwork network;
    graph.add_output("y", body(network, graph.points(channels)));
    randomize(graph);
    return graph;
  }

 private:
  Scope next_name() { return Scope().numbered("layer", ++count_); }

  int count_ = 0;
};

}  // namespace onecu
