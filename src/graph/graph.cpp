#include "graph/graph.h"

#include <utility>

namespace onecu {

const ValueType& Value::type() const { return (*graph)[index].type; }

Device Value::device() const { return graph->device(); }

Value Value::named(const Scope& name) const {
  std::string& own = graph->nodes_[index].name;
  require(own.empty(), "the value ", own, " cannot also be named ", name.path());
  own = name.path();
  return *this;
}

Value Graph::points(int64_t channels) {
  require(points_input_ < 0, "a graph has one input of points");
  points_input_ = size();
  return append({nullptr, {}, {RowSpace::kPoints, {channels}}, ""});
}

Value Graph::input(const Shape& row) {
  sample_inputs_.push_back(size());
  return append({nullptr, {}, {RowSpace::kSamples, row}, ""});
}

void Graph::add_output(const std::string& name, Value value) {
  require(value.graph == this, "the output ", name, " is a value of another graph");
  require(outputs_.emplace(name, value.index).second, "the graph has two outputs named ", name);
}

Value Graph::apply(std::shared_ptr<Op> op, const std::vector<Value>& inputs,
                   const std::string& name) {
  require(!inputs.empty(), op->kind(), ": has no input");
  Graph& graph = *inputs[0].graph;
  std::vector<int> numbers;
  std::vector<ValueType> types;
  for (const Value& input : inputs) {
    require(input.graph == &graph, op->kind(), ": its inputs are values of two graphs");
    numbers.push_back(input.index);
    types.push_back(input.type());
  }
  // A second layer of one name would have parameters of its own, and train them apart.
  for (const Node& node : graph.nodes_) {
    require(name.empty() || node.name != name, "the graph has two layers named ", name);
  }
  const ValueType type = op->output_type(types);
  return graph.append({std::move(op), numbers, type, name});
}

int64_t Graph::channels() const {
  require(points_input_ >= 0, "the model takes no points");
  return nodes_[points_input_].type.width();
}

int Graph::output(const std::string& name) const {
  if (has_output(name)) return outputs_.at(name);
  std::string names;
  for (const auto& known : outputs_) names += " " + known.first;
  fail("the graph has no output named ", name, "; it has:", names);
}

void Graph::list_parameters(ParameterList& list) const {
  for (const Node& node : nodes_) {
    if (node.op) node.op->list_parameters(list, node.name);
  }
}

Graph Graph::for_inference() const {
  Graph result = *this;
  // Earlier nodes have been rewired already, so one hop passes a whole run of identities.
  const auto bypass = [&](int& value) {
    const Node& node = result[value];
    if (node.op && node.op->is_identity_in_inference()) value = node.inputs[0];
  };
  for (Node& node : result.nodes_) {
    for (int& input : node.inputs) bypass(input);
  }
  for (auto& output : result.outputs_) bypass(output.second);
  return result;
}

Value Graph::append(Node node) {
  nodes_.push_back(std::move(node));
  return {this, size() - 1};
}

}  // namespace onecu
