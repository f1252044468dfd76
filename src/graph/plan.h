// A plan says which kernel runs each part of a graph. Planning touches no device: the kernels are
// made, and their weights packed, only when an executor takes the plan.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/target.h"

namespace onecu {

struct Step {
  // The nodes that it covers, in order. The last one's output is the step's.
  std::vector<int> nodes;
  std::vector<int> inputs;
  std::function<std::shared_ptr<const Kernel>()> make_kernel;

  std::string kernel;                     // Its name, for people.
  PointKernel tier = PointKernel::kAuto;  // kAuto if the kernel is the same on every tier.
  Precision precision = Precision::kFp32;
  const char* operands = nullptr;  // Their type, if it is not the one that `precision` names.
  bool prunes = false;             // Whether it leaves out work that cannot change a maximum.

  // The name of the packed form in which it would like its first input, if any. It must take plain
  // fp32 too.
  std::string takes;
  // For a step from the graph's points to clouds: whether it takes the whole batch through
  // forward, and bounds its memory itself.
  bool takes_whole_batch = false;
  int64_t scratch_floats_per_sample = 0;

  std::vector<std::string> notes;  // Why faster rules did not apply.

  int output() const { return nodes.back(); }
};

// What a rule sees. Planning walks from the outputs back to the inputs, so a rule looks at the node
// that makes `value` and at the nodes before it, and the steps that read `value` are known.
struct Site {
  // Whether one node alone needs `other`, so that a step may cover its node without storing it.
  bool has_one_reader(int other) const { return reader_counts[other] == 1; }
  // Whether only steps that would like the packed form `form` need this site's value.
  bool is_only_taken_as(const std::string& form) const;
  // For a rule whose pattern is there, but which cannot run it. The plan prints the reason.
  template <class... Parts>
  void note(const Parts&... reason) const {
    notes.push_back(concat(reason...));
  }

  const Graph& graph;
  const Target& target;
  int value;
  bool is_output;
  std::vector<const Step*> readers;  // In the order in which they run.
  const std::vector<int>& reader_counts;
  std::vector<std::string>& notes;
};

// Returns a step that gives the site's value, or one without nodes if the rule does not apply.
using Rule = Step (*)(const Site& site);
// The first rule that applies to a node wins. With none, the node runs as its own plain op.
using Rules = std::vector<Rule>;

enum class Mode { kInference, kTraining };

struct Plan {
  // Covers just the nodes that the named outputs need.
  Plan(const Graph& network, const std::vector<std::string>& output_names, Mode plan_mode,
       Target machine, const Rules& rules);

  // The lowest of any step.
  Precision precision() const;
  // One for each step. Throws unless the graph lies on the target's device.
  std::vector<std::shared_ptr<const Kernel>> make_kernels() const;

  Mode mode;
  Graph graph;
  Target target;
  std::vector<int> outputs;
  std::vector<Step> steps;  // In the order in which they run.
};

// The node's name, or else the kind of its op.
std::string node_name(const Graph& graph, int value);
// The step's last named node, or else the kind of its last op.
std::string step_name(const Graph& graph, const Step& step);

}  // namespace onecu
