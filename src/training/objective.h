// What a loaded model is trained to do, and the loss that measures it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/criterion.h"
#include "graph/graph.h"
#include "training/recipe.h"

namespace onecu {

enum class LossKind { kCrossEntropy, kMeanSquaredError, kMeanAbsoluteError };

struct Objective {
  LossKind loss = LossKind::kCrossEntropy;
  // None, or one for each class. With them, and in any model that labels points, a negative label
  // counts in no loss.
  std::vector<float> class_weights;
  // Modules or tensors that keep their values, by their stored names, such as "feat" or "fc.bias".
  std::vector<std::string> frozen;
};

// For a graph with the output "logp", or for float targets "prediction". The recipe's regulariser
// applies to its "feature_transform", if it has one.
std::shared_ptr<const Criterion> criterion_for(const Graph& graph, const Objective& objective,
                                               const Recipe& recipe);

}  // namespace onecu
