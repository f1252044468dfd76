#include "models/mlp.h"

#include "graph/nodes/linear.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/unscaled_dropout.h"

namespace onecu {

Graph mlp(const Scope& net, const MlpWidths& widths, MlpDropout dropout, Device device) {
  require_mlp_widths(widths);
  Graph graph(device);
  Value x = graph.input({widths[0]});
  for (size_t layer = 0; layer + 1 < widths.size(); ++layer) {
    if (layer > 0) x = relu(x);
    x = unscaled_dropout(x, layer == 0 ? dropout.input : dropout.hidden, layer);
    x = linear(net[mlp_layer_name(layer)], x, widths[layer + 1]);
  }
  graph.add_output("y", x);
  return graph;
}

void require_mlp_widths(const MlpWidths& widths) {
  require(widths.size() >= 2, "a network needs at least two widths, its input's and its output's");
  for (const int64_t width : widths) {
    require(width >= 1 && width <= kMaxWidth, "a layer's width must be from 1 to ", kMaxWidth,
            ", not ", width);
  }
}

}  // namespace onecu
