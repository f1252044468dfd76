#include "graph/rules/sampled_prefix.h"

#include <memory>

#include "graph/nodes/gather.h"
#include "graph/nodes/search.h"

namespace onecu {
namespace {

class SampledPrefixKernel : public Kernel {
 public:
  SampledPrefixKernel(int64_t size, int64_t count) : size_(size), count_(count) {}

  Operand forward(const Call& call) const override {
    return first_rows_of_groups(call[0], size_, count_);
  }

  // The rule applies only where no parameter lies before it.
  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), nullptr};
  }

 private:
  int64_t size_, count_;
};

// Whether `value` is gather(xyz, farthest_points(xyz)).
bool is_farthest_sample(const Graph& graph, int value) {
  const std::vector<int>& inputs = graph[value].inputs;
  return graph.op<GatherOp>(value) != nullptr && inputs.size() == 2 &&
         graph.op<FarthestPointsOp>(inputs[1]) != nullptr &&
         graph[inputs[1]].inputs[0] == inputs[0];
}

bool follows_a_parameter(const Graph& graph, int value) {
  std::vector<bool> leads_to_it(value + 1);
  leads_to_it[value] = true;
  ParameterList list;
  for (; value >= 0; --value) {
    if (!leads_to_it[value] || !graph[value].op) continue;
    graph[value].op->list_parameters(list, "");
    for (const int input : graph[value].inputs) leads_to_it[input] = true;
  }
  return !list.items.empty();
}

}  // namespace

Step sampled_prefix_rule(const Site& site) {
  const Graph& graph = site.graph;
  if (!is_farthest_sample(graph, site.value)) return {};
  const int earlier = graph[site.value].inputs[0], picks = graph[site.value].inputs[1];
  const int64_t size = graph[earlier].type.rows.each, count = graph[picks].type.rows.each;
  // Where points repeat, the picks differ from the prefix in their indices, though not in their
  // coordinates. So nothing else may read them, and no gradient may need them.
  if (!is_farthest_sample(graph, earlier) || count > size || !site.has_one_reader(picks) ||
      follows_a_parameter(graph, earlier))
    return {};
  Step step;
  step.nodes = {picks, site.value};
  step.inputs = {earlier};
  step.kernel = "the first of the earlier picks";
  step.make_kernel = [=] { return std::make_shared<SampledPrefixKernel>(size, count); };
  return step;
}

}  // namespace onecu
