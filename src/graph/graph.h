// A network, as nodes in the order in which they were written. docs/design.md explains how a graph
// is planned and run, and docs/extending.md how to write one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/op.h"
#include "graph/scope.h"

namespace onecu {

class Graph;

// A node has one output, so a value and the node that makes it share a number.
struct Node {
  std::shared_ptr<Op> op;  // Null for an input of the graph.
  std::vector<int> inputs;
  ValueType type;
  std::string name;  // Of its parameters, and of its output in a dump. It may be empty.
};

// A handle to a node's output, while its graph is being written.
struct Value {
  Graph* graph;
  int index;

  const ValueType& type() const;
  int64_t width() const { return type().width(); }
  Device device() const;
  // Gives a name to a node that has no parameters, so that dumps and plans show it.
  Value named(const Scope& name) const;
};

// Copies of a graph share their ops, and so their parameters.
class Graph {
 public:
  explicit Graph(Device device) : device_(device) {}

  // The inputs. A graph has at most one of points, and any number with a row for each sample.
  Value points(int64_t channels);
  Value input(const Shape& row);
  void add_output(const std::string& name, Value value);

  // The functions in graph/nodes/ call this. It throws if the inputs do not suit the op.
  static Value apply(std::shared_ptr<Op> op, const std::vector<Value>& inputs,
                     const std::string& name = "");

  Device device() const { return device_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int value) const { return nodes_[value]; }
  // The op that makes `value`, or null if it is of another class.
  template <class Kind>
  const Kind* op(int value) const {
    return dynamic_cast<const Kind*>(nodes_[value].op.get());
  }
  int points_input() const { return points_input_; }  // -1 if there is none.
  // Of a point. Throws if the graph takes none.
  int64_t channels() const;
  const std::vector<int>& sample_inputs() const { return sample_inputs_; }
  bool has_output(const std::string& name) const { return outputs_.count(name) != 0; }
  // Throws, with the names that there are, for an unknown one.
  int output(const std::string& name) const;
  int64_t output_width(const std::string& name) const { return nodes_[output(name)].type.width(); }

  // In the order of the nodes. ParameterSet::of(graph) makes a graph trainable.
  void list_parameters(ParameterList& list) const;

  // A copy in which nothing reads a node that is the identity in inference.
  Graph for_inference() const;

 private:
  friend struct Value;

  Value append(Node node);

  Device device_;
  std::vector<Node> nodes_;
  int points_input_ = -1;
  std::vector<int> sample_inputs_;
  std::map<std::string, int> outputs_;
};

}  // namespace onecu
