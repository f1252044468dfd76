#pragma once

#include "graph/graph.h"
#include "io/seeta_model.h"

namespace onecu {

// The chain of layers from a graph's image to its output "features". SeetaFace's Bn has no scale or
// shift, so each BatchNorm is folded into the layer before it. Throws at a layer that it cannot
// express.
SeetaModel to_seeta(const Graph& network);

}  // namespace onecu
