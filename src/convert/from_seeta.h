#pragma once

#include "graph/graph.h"
#include "io/seeta_model.h"

namespace onecu {

// A graph for inference, from a crop of 0 to 255 to the output "features". The model's layer N is
// named layerN. Throws, naming the file and the layer, unless the model can be run.
Graph from_seeta(const SeetaModel& model, Device device);

}  // namespace onecu
