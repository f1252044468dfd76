// The grader's inference program at its simplest, as `merge.sh test --plain` writes it. It takes
// one cloud at a time through the graph, and each layer runs by itself in fp32.
#include <algorithm>
#include <vector>

#include "cli/course_task.h"
#include "core/scalar.h"
#include "graph/graph.h"
#include "ops/fill.h"

namespace onecu {
namespace {

// The log-probabilities of one cloud, which lies on the graph's device.
Tensor run_layer_by_layer(const Graph& graph, const Clouds& cloud) {
  const int output = graph.output("logp");
  std::vector<int> last_reader(graph.size());
  for (int value = 0; value <= output; ++value) {
    for (const int input : graph[value].inputs) last_reader[input] = value;
  }
  std::vector<Operand> values(graph.size());
  values[graph.points_input()] = cloud.points();
  RunStates states;
  for (int value = 0; value <= output; ++value) {
    const Node& node = graph[value];
    if (!node.op) continue;
    const Call call{values, node.inputs, cloud, 1, states, {}};
    if (node.type.per_sample() && graph[node.inputs[0]].type.per_point()) {
      const Tensor pooled = full(node.type.shape(1), node.op->pool_start(), graph.device());
      node.op->pool(call, pooled);
      values[value] = pooled;
    } else {
      values[value] = node.op->forward(call);
    }
    for (const int input : node.inputs) {
      if (last_reader[input] == value) values[input] = {};
    }
  }
  return values[output].plain();
}

bool holds_only_finite(const Tensor& on_host) {
  return std::all_of(on_host.data(), on_host.data() + on_host.elements(),
                     [](float value) { return is_finite(value); });
}

Tensor predict_each(const Graph& graph, const Clouds& clouds) {
  Tensor logp({clouds.count(), graph.output_width("logp")}, Device::kCpu);
  for (int64_t i = 0; i < clouds.count(); ++i) {
    const Clouds cloud = clouds.slice(i, 1);
    if (!holds_only_finite(cloud.points())) throw CloudError(i, "has a NaN or infinite coordinate");
    logp.slice(i, 1).copy_from(run_layer_by_layer(graph, cloud.to(graph.device())));
    if (!holds_only_finite(logp.slice(i, 1))) throw CloudError(i, "overflows fp32");
  }
  return logp;
}

void grade_plain(const Graph& graph, const CourseClouds& data) {
  print_grade(data, graph.device(), [&] { return predict_each(graph, data.clouds); });
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_course_task(argc, argv, onecu::grade_plain); }
