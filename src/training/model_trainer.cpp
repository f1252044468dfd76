#include "training/model_trainer.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "graph/draw_parameters.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/frozen_batch_norm.h"
#include "graph/nodes/transform.h"
#include "graph/rules/training_rules.h"
#include "models/load_model.h"
#include "training/digest.h"
#include "training/steady_batches.h"

namespace onecu {
namespace {

bool lies_in_module(const std::string& tensor, const std::string& module) {
  return tensor == module || tensor.compare(0, module.size() + 1, module + ".") == 0;
}

std::set<std::string> frozen_tensors(const LoadedModel& model, const Objective& objective) {
  ParameterList list;
  model.graph.list_parameters(list);
  std::set<std::string> frozen = model.frozen;
  for (const std::string& module : objective.frozen) {
    bool found = false;
    for (const ParameterList::Item& item : list.items) {
      if (!lies_in_module(model.stored_name(item.name), module)) continue;
      frozen.insert(item.name);
      found = true;
    }
    require(found, "cannot freeze ", module, ": the model has no such layer; its first tensor is ",
            list.items.empty() ? "absent" : model.stored_name(list.items[0].name));
  }
  return frozen;
}

std::vector<bool> nodes_that_lead_to(const Graph& graph, int output) {
  std::vector<bool> needed(graph.size());
  needed[output] = true;
  for (int value = output; value >= 0; --value) {
    if (!needed[value]) continue;
    for (const int input : graph[value].inputs) needed[input] = true;
  }
  return needed;
}

std::shared_ptr<Op> op_for_training(const Node& node, const LoadedModel& model,
                                    const std::set<std::string>& frozen) {
  const auto* norm = dynamic_cast<const BatchNormOp*>(node.op.get());
  if (norm == nullptr) return node.op;
  const std::string statistic = node.name + ".running_mean";
  if (frozen.count(statistic) != 0)
    return std::make_shared<FrozenBatchNormOp>(norm->layer.parameters);
  require(model.tied.count(statistic) == 0, "the BatchNorm of ", model.stored_name(statistic),
          " is called more than once, so it can be trained only if it is frozen");
  return node.op;
}

// The nodes that the loss depends on. They share their parameters with the model's.
Graph graph_for_training(const LoadedModel& model, LossKind loss,
                         const std::set<std::string>& frozen) {
  const bool classifies = loss == LossKind::kCrossEntropy;
  const Graph whole = classifies ? log_probabilities_of(model) : model.graph;
  const int output = whole.output(classifies ? kLogProbabilities : model.outputs[0]);
  const std::vector<bool> needed = nodes_that_lead_to(whole, output);
  Graph graph(whole.device());
  std::vector<Value> values(whole.size());
  const Value* feature_transform = nullptr;
  for (int value = 0; value < whole.size(); ++value) {
    const Node& node = whole[value];
    if (!node.op) {
      values[value] =
          node.type.per_point() ? graph.points(node.type.width()) : graph.input(node.type.row);
    } else if (needed[value]) {
      std::vector<Value> inputs(node.inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = values[node.inputs[i]];
      values[value] = Graph::apply(op_for_training(node, model, frozen), inputs, node.name);
      // PointNet's paper regularises the transform of the features, and not that of x, y and z.
      if (whole.op<TransformOp>(value) != nullptr &&
          whole.op<AddIdentityOp>(node.inputs[1]) != nullptr && inputs[1].type().row[0] > 3)
        feature_transform = &values[node.inputs[1]];
    }
  }
  graph.add_output(classifies ? "logp" : "prediction", values[output]);
  if (feature_transform != nullptr) graph.add_output("feature_transform", *feature_transform);
  return graph;
}

std::string objective_text(const Objective& objective) {
  std::string text = concat(static_cast<int>(objective.loss));
  for (const float weight : objective.class_weights) text += concat(' ', weight);
  for (const std::string& module : objective.frozen) text += " " + module;
  return text;
}

TrainingSetup model_training(const LoadedModel& model, const Objective& objective,
                             const Recipe& recipe, const Target& target,
                             const ModelTrainer::MakeBatches& make_batches) {
  recipe.check();
  OptimizerOptions optimizer = recipe.optimizer;
  optimizer.frozen = frozen_tensors(model, objective);
  optimizer.tied = model.tied;
  const Graph graph = graph_for_training(model, objective.loss, optimizer.frozen);
  std::shared_ptr<BatchSource> batches = make_batches(graph);
  if (graph.device() == Device::kCuda) batches = std::make_shared<SteadyBatches>(batches);
  return {graph,
          target,
          training_rules_for(model),
          criterion_for(graph, objective, recipe),
          batches,
          optimizer,
          recipe.schedule,
          recipe.epochs,
          {{"starting weights", digest(state_dict(model.graph))},
           {"loss, class weights and frozen layers", objective_text(objective)}}};
}

}  // namespace

ModelTrainer::ModelTrainer(const LoadedModel& model, const Objective& objective,
                           const Recipe& recipe, const Target& target,
                           const MakeBatches& make_batches)
    : GraphTrainer(model_training(model, objective, recipe, target, make_batches)) {
  for (const auto& tensor : GraphTrainer::weights().tensors) {
    stored_names_[tensor.first] = model.stored_name(tensor.first);
  }
}

MemoryWeights ModelTrainer::weights() const {
  MemoryWeights own = GraphTrainer::weights(), stored;
  for (auto& tensor : own.tensors)
    stored.tensors[stored_names_.at(tensor.first)] = std::move(tensor.second);
  return stored;
}

}  // namespace onecu
