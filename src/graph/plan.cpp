#include "graph/plan.h"

#include <algorithm>
#include <list>
#include <utility>

namespace onecu {
namespace {

// How many outputs, and nodes that lead to one, read each value.
std::vector<int> count_readers(const Graph& graph, const std::vector<int>& outputs) {
  std::vector<int> counts(graph.size());
  for (const int output : outputs) ++counts[output];
  for (int value = graph.size(); value-- > 0;) {
    if (counts[value] == 0) continue;
    for (const int input : graph[value].inputs) ++counts[input];
  }
  return counts;
}

Step step_at(const Site& site, const Rules& rules) {
  for (const Rule rule : rules) {
    Step step = rule(site);
    if (!step.nodes.empty()) return step;
  }
  Step step;
  step.nodes = {site.value};
  step.inputs = site.graph[site.value].inputs;
  const std::shared_ptr<const Kernel> op = site.graph[site.value].op;
  step.make_kernel = [op] { return std::shared_ptr<const Kernel>(op); };
  step.kernel = concat("plain ", site.graph[site.value].op->kind());
  return step;
}

}  // namespace

bool Site::is_only_taken_as(const std::string& form) const {
  return !is_output && std::all_of(readers.begin(), readers.end(), [&](const Step* reader) {
    return reader->takes == form && reader->inputs[0] == value;
  });
}

Plan::Plan(const Graph& network, const std::vector<std::string>& output_names, Mode plan_mode,
           Target machine, const Rules& rules)
    : mode(plan_mode),
      graph(plan_mode == Mode::kInference ? network.for_inference() : network),
      target(std::move(machine)) {
  require(!output_names.empty(), "a plan needs an output");
  for (const std::string& name : output_names) outputs.push_back(graph.output(name));
  const std::vector<int> reader_counts = count_readers(graph, outputs);

  std::list<Step> planned;
  std::vector<std::vector<const Step*>> readers(graph.size());
  for (int value = graph.size(); value-- > 0;) {
    const bool is_output = std::count(outputs.begin(), outputs.end(), value) > 0;
    if (!graph[value].op || (readers[value].empty() && !is_output)) continue;
    std::vector<std::string> notes;
    planned.push_front(
        step_at({graph, target, value, is_output, readers[value], reader_counts, notes}, rules));
    Step& step = planned.front();
    require(step.output() == value, "the rule for ", step.kernel, " does not end at its own node");
    step.notes = notes;
    for (const int input : step.inputs) readers[input].insert(readers[input].begin(), &step);
  }
  steps.assign(planned.begin(), planned.end());
}

Precision Plan::precision() const {
  const auto is_half = [](const Step& step) { return step.precision == Precision::kFp16; };
  return std::any_of(steps.begin(), steps.end(), is_half) ? Precision::kFp16 : Precision::kFp32;
}

std::vector<std::shared_ptr<const Kernel>> Plan::make_kernels() const {
  require(graph.device() == target.device, "a plan for ", to_string(target.device),
          " cannot run a graph on ", to_string(graph.device()));
  std::vector<std::shared_ptr<const Kernel>> kernels;
  kernels.reserve(steps.size());
  for (const Step& step : steps) kernels.push_back(step.make_kernel());
  return kernels;
}

std::string node_name(const Graph& graph, int value) {
  const Node& node = graph[value];
  if (!node.name.empty()) return node.name;
  return node.op ? node.op->kind() : "the input";
}

std::string step_name(const Graph& graph, const Step& step) {
  for (auto node = step.nodes.rbegin(); node != step.nodes.rend(); ++node) {
    if (!graph[*node].name.empty()) return graph[*node].name;
  }
  return graph[step.output()].op->kind();
}

}  // namespace onecu
