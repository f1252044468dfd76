// The one place that turns stored weights into a graph.
#pragma once

#include "core/weights.h"
#include "graph/loaded_model.h"

namespace onecu {

// The graph that the metadata describes, or else the preset that the tensors' names show.
LoadedModel load_model(const Weights& weights, Device device);

// Whether the prediction scores classes: it ends in a softmax, or the weights name its classes.
// Other models give raw numbers, such as features or regressions.
bool is_classifier(const LoadedModel& model, const ModelMetadata& metadata);

}  // namespace onecu
