#include "runtime/network.h"

#include <set>

namespace onecu {
namespace {

NetworkInfo describe(const Plan& plan, const ModelMetadata& metadata) {
  const Graph& graph = plan.graph;
  const ValueType& output = graph[plan.outputs[0]].type;
  require(graph.points_input() >= 0 && !output.per_point(),
          "a network must take clouds, and give a row for each");
  NetworkInfo info{
      graph.device(), graph.channels(), output.width(), plan.precision(), "layers", 0, 0, metadata};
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
  return info;
}

}  // namespace

Network::Network(const Graph& graph, const std::string& output, const Target& target,
                 const Rules& rules, const ModelMetadata& metadata)
    : executor_(Plan(graph, {output}, Mode::kInference, target, rules)),
      info_(describe(plan(), metadata)) {}

}  // namespace onecu
