#pragma once

#include "core/random.h"
#include "graph/graph.h"

namespace onecu {

// Gives a new network its starting weights, as PyTorch's modules draw theirs: each matrix or bank
// of filters, and its bias, is uniform within 1 / sqrt(inputs). Other tensors keep their blank
// values.
void draw_parameters(const Graph& graph, RandomKey key);

// A copy of the graph's tensors on the host, under their state_dict names.
MemoryWeights state_dict(const Graph& graph);

}  // namespace onecu
