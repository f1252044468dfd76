#include "runtime/network.h"

#include <algorithm>
#include <set>
#include <utility>

namespace onecu {
namespace {

NetworkInfo describe(const Plan& plan, const ModelMetadata& metadata) {
  const Graph& graph = plan.graph;
  const ValueType& output = graph[plan.outputs[0]].type;
  const int64_t channels = graph.points_input() >= 0 ? graph.channels() : 0;
  NetworkInfo info{graph.device(), channels, output.width(), plan.precision(), "layers", 0, 0,
                   metadata};
  for (const int input : graph.sample_inputs())
    info.bytes_per_cloud += 4 * graph[input].type.width();
  std::set<int> covered;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    if (step->tier != PointKernel::kAuto) info.kernel = to_string(step->tier);
    const ValueType& result = graph[step->output()].type;
    info.bytes_per_cloud +=
        4 * (step->scratch_floats_per_sample + (result.per_point() ? 0 : result.width()));
    covered.insert(step->nodes.begin(), step->nodes.end());
  }
  for (const int value : covered) {
    if (graph[value].type.per_point()) info.flops_per_point += 2 * graph[value].op->multiply_adds();
  }
  info.bytes_per_cloud = std::max<int64_t>(info.bytes_per_cloud, 1);
  return info;
}

}  // namespace

Network::Network(const Graph& graph, const std::string& output, const Target& target,
                 const Rules& rules, const ModelMetadata& metadata)
    : Network(Plan(graph, {output}, Mode::kInference, target, rules), metadata) {
  require(graph.points_input() >= 0 && graph[graph.output(output)].type.per_sample(),
          "a network must take clouds, and give a row for each");
}

Network::Network(Plan plan, const ModelMetadata& metadata)
    : executor_(std::move(plan)), info_(describe(executor_.plan(), metadata)) {}

bool Network::gives_a_vector_for_each_cloud() const {
  const Graph& graph = plan().graph;
  const ValueType& output = graph[plan().outputs[0]].type;
  return graph.points_input() >= 0 && graph.sample_inputs().empty() && output.per_sample() &&
         output.row.rank() == 1;
}

}  // namespace onecu
