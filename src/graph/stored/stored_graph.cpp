#include "graph/stored/stored_graph.h"

#include <utility>

#include "graph/stored/node_kinds.h"

namespace onecu {
namespace {

// Shows a node the tensors of `owner` under its own name.
class NodeTensors : public Weights {
 public:
  NodeTensors(const Weights& all, std::string node, std::string owner)
      : all_(all), node_(std::move(node)), owner_(std::move(owner)) {}

  std::string stored_name(const std::string& name) const {
    return owner_ + name.substr(node_.size());
  }

  bool contains(const std::string& name) const override { return all_.contains(stored_name(name)); }
  StoredTensor read(const std::string& name) const override { return all_.read(stored_name(name)); }
  std::vector<std::string> names() const override { return {}; }
  ModelMetadata metadata() const override { return {}; }
  std::string origin() const override { return all_.origin(); }

 private:
  const Weights& all_;
  std::string node_, owner_;
};

// Notes which of a new node's tensors are copies, and which are frozen.
void note_training_roles(const Node& node, const NodeSettings& settings, const NodeTensors& tensors,
                         LoadedModel& model) {
  ParameterList list;
  if (node.op) node.op->list_parameters(list, node.name);
  for (const ParameterList::Item& item : list.items) {
    const std::string original = tensors.stored_name(item.name);
    if (original != item.name) model.tied[item.name] = original;
  }
  if (!settings.has("frozen")) return;
  for (const std::string& tensor : settings.words("frozen")) {
    model.frozen.insert(child_name(node.name, tensor));
  }
}

Value append_node(const StoredNode& stored, const std::vector<Value>& earlier,
                  const Weights& weights, LoadedModel& model) {
  const auto kind = node_kinds().find(stored.kind);
  require(kind != node_kinds().end(), "this kind of node is unknown; is it from a newer onecu?");
  require(stored.inputs.size() == kind->second.inputs, "it has ", stored.inputs.size(),
          " inputs, and takes ", kind->second.inputs);
  const NodeSettings& settings = stored.settings;
  const std::string name = settings.has("name") ? settings.text("name") : "";
  const NodeTensors tensors(weights, name,
                            settings.has("tensors") ? settings.text("tensors") : name);
  NodeArguments arguments{model.graph, {}, settings, Scope(tensors)[name]};
  for (const int input : stored.inputs) arguments.inputs.push_back(earlier[input]);

  const int first_new = model.graph.size();
  const Value value = kind->second.append(arguments);
  require(value.width() <= kMaxRowElements, "a row has at most ", kMaxRowElements, " elements");
  // A node that changes nothing, such as a reshape to the same shape, adds nothing to the graph.
  if (value.index >= first_new) {
    if (!name.empty() && model.graph[value.index].name.empty()) value.named(arguments.scope);
    note_training_roles(model.graph[value.index], settings, tensors, model);
  }
  settings.require_all_read();
  return value;
}

// The messages of tensors start with the origin, which ours has said already.
std::string without_origin(const std::string& message, const Weights& weights) {
  const std::string prefix = weights.origin() + ": ";
  return message.compare(0, prefix.size(), prefix) == 0 ? message.substr(prefix.size()) : message;
}

}  // namespace

LoadedModel load_stored_graph(const Weights& weights, Device device) {
  const std::string text = weights.metadata().graph;
  LoadedModel model{Graph(device), {}, "stored graph"};
  std::string place;
  try {
    const GraphText stored(text);
    std::vector<Value> values;
    for (const StoredNode& node : stored.nodes) {
      place = concat("node %", values.size(), " (", node.kind.substr(0, 40), "): ");
      values.push_back(append_node(node, values, weights, model));
    }
    place.clear();
    for (const auto& output : stored.outputs) {
      model.graph.add_output(output.first, values[output.second]);
      model.outputs.push_back(output.first);
    }
  } catch (const Error& error) {
    fail(weights.origin(), ": its graph cannot be loaded: ", place,
         without_origin(error.what(), weights));
  }
  return model;
}

}  // namespace onecu
