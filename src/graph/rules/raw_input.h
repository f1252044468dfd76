#pragma once

#include <algorithm>
#include <vector>

#include "graph/nodes/linear.h"

namespace onecu {

// Whether `value` comes from the points with no layer between, so that it may hold coordinates.
// Rounding hurts those most.
inline bool is_raw_input(const Graph& graph, int value) {
  std::vector<bool> is_raw(graph.size());
  for (int node = 0; node <= value; ++node) {
    const std::vector<int>& inputs = graph[node].inputs;
    // A gather's other inputs only say which rows of the first it reads.
    const bool reads_first = graph[node].op && graph[node].op->needs_whole_clouds();
    is_raw[node] = node == graph.points_input() ||
                   (graph.op<LinearOp>(node) == nullptr && !graph[node].type.per_sample() &&
                    std::any_of(inputs.begin(), reads_first ? inputs.begin() + 1 : inputs.end(),
                                [&](int input) { return is_raw[input]; }));
  }
  return is_raw[value];
}

}  // namespace onecu
