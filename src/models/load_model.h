// The one place that turns stored weights into a graph.
#pragma once

#include "core/weights.h"
#include "graph/loaded_model.h"

namespace onecu {

// The graph that the metadata describes, or else the preset that the tensors' names show.
LoadedModel load_model(const Weights& weights, Device device);

// Whether the prediction scores classes: the weights name them, or it ends in a softmax.
// Other models give raw numbers, such as features or regressions.
bool is_classifier(const LoadedModel& model, const ModelMetadata& metadata);

constexpr const char* kLogProbabilities = "log probabilities";

// A copy of the graph with that further output: the prediction, read as scores of classes. A single
// score is the logit of the second of two classes, or after a sigmoid its probability.
Graph log_probabilities_of(const LoadedModel& model);

}  // namespace onecu
