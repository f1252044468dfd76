#include "models/viplfacenet.h"

#include "graph/nodes/add_constant.h"
#include "graph/nodes/batch_norm2d.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/pad2d.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/reshape.h"

namespace onecu {

Graph viplfacenet(const Scope& net, const FaceArchitecture& architecture, int64_t people,
                  Device device) {
  constexpr float kMidGrey = 128;
  const int64_t channels = FaceArchitecture::kChannels;
  Graph graph(device);
  Value x = graph.input({channels, architecture.crop, architecture.crop});
  x = add_constant(x, full({1, channels, 1, 1}, -kMidGrey, device));
  if (architecture.margin > 0) x = pad2d(x, -architecture.margin);
  int n = 0;
  for (const FaceArchitecture::Convolution& conv : architecture.convolutions) {
    x = conv2d(net.numbered("conv", ++n), x, conv.filters, {conv.size, conv.size},
               {{conv.stride, conv.stride}, {conv.pad, conv.pad}}, ConvBias::kNone);
    x = relu(batch_norm2d(net.numbered("conv_bn", n), x));
    if (conv.pooled) x = max_pool2d(x, 3, 2, Rounding::kCeil);
  }
  Value features = x = flatten(x);
  n = 0;
  for (const int64_t width : architecture.dense) {
    x = linear(net.numbered("fc", ++n), x, width);
    features = relu(batch_norm(net.numbered("fc_bn", n), x));
    x = dropout(net.numbered("dropout", n), features, architecture.dropout);
  }
  graph.add_output("features", features);
  graph.add_output("logp", log_softmax(linear(net["classifier"], x, people)));
  return graph;
}

}  // namespace onecu
