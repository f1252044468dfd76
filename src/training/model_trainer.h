// Trains any loaded model: a preset, or a stored graph.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "graph/loaded_model.h"
#include "training/graph_trainer.h"
#include "training/objective.h"

namespace onecu {

class ModelTrainer : public GraphTrainer {
 public:
  // Gets the graph that is trained. Its loss reads the output "logp", or for float targets
  // "prediction".
  using MakeBatches = std::function<std::shared_ptr<BatchSource>(const Graph& graph)>;

  // Only the layers that lead to the model's prediction are trained.
  ModelTrainer(const LoadedModel& model, const Objective& objective, const Recipe& recipe,
               const Target& target, const MakeBatches& make_batches);

  // The tensors of those layers, under their stored names.
  MemoryWeights weights() const override;

 private:
  std::map<std::string, std::string> stored_names_;
};

}  // namespace onecu
