// A multilayer perceptron: Linear layers fc1, fc2, ... with a ReLU between each two. Its output is
// "y".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "layers/parameters.h"

namespace onecu {

// The inputs, then the outputs of each layer.
using MlpWidths = std::vector<int64_t>;

// The shares of the layers' inputs that training zeroes; see graph/nodes/unscaled_dropout.h.
struct MlpDropout {
  float input = 0;
  float hidden = 0;
};

Graph mlp(const Scope& net, const MlpWidths& widths, MlpDropout dropout, Device device);

// "fc1" for layer 0.
inline std::string mlp_layer_name(size_t layer) { return concat("fc", layer + 1); }

// Throws unless there are at least two widths, each from 1 to kMaxWidth.
void require_mlp_widths(const MlpWidths& widths);

}  // namespace onecu
