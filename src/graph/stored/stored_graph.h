#pragma once

#include "core/weights.h"
#include "graph/loaded_model.h"

namespace onecu {

// Builds the graph that the weights' metadata describes. Throws, naming the weights and the node,
// if the description is damaged or does not fit the tensors.
LoadedModel load_stored_graph(const Weights& weights, Device device);

}  // namespace onecu
