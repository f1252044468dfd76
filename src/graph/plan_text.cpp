#include "graph/plan_text.h"

namespace onecu {
namespace {

// As "feat.conv1 bn1 relu1 feat.fstn.conv1": a name drops the prefix that the one before it has.
std::string layers_of(const Graph& graph, const Step& step) {
  std::string text, prefix;
  for (const int value : step.nodes) {
    const Node& node = graph[value];
    const std::string own = node.name.substr(0, node.name.rfind('.') + 1);
    text += " " + (node.name.empty() ? node.op->kind()
                                     : node.name.substr(own == prefix ? own.size() : 0));
    if (!node.name.empty()) prefix = own;
  }
  return text;
}

}  // namespace

std::string to_text(const Plan& plan) {
  std::string text;
  int number = 0;
  for (const Step& step : plan.steps) {
    text += concat("step ", ++number, ": ", step.kernel);
    if (step.tier != PointKernel::kAuto) text += concat(", ", to_string(step.tier));
    text += concat(", ", step.operands != nullptr ? step.operands : to_string(step.precision),
                   step.prunes ? ", pruned on large clouds" : "");
    text += concat("\n  layers:", layers_of(plan.graph, step), "\n");
    for (const std::string& note : step.notes) text += concat("  note: ", note, "\n");
  }
  return text;
}

}  // namespace onecu
