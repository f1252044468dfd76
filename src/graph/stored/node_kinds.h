// What each kind of stored node means. To add one, add a row to the table in node_kinds.cpp and to
// the one in docs/graph_format.md.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/stored/graph_text.h"

namespace onecu {

struct NodeArguments {
  Graph& graph;
  std::vector<Value> inputs;
  const NodeSettings& settings;
  Scope scope;  // The node's name, and its tensors.

  Value operator[](size_t input) const { return inputs[input]; }
};

struct NodeKind {
  size_t inputs;
  Value (*append)(const NodeArguments& node);
};

const std::map<std::string, NodeKind>& node_kinds();

}  // namespace onecu
