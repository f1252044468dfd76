#include "models/pointnet.h"

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/transform.h"

namespace onecu {
namespace {

// Layer fcN, followed by bnM and reluM.
Value fc_bn_relu(const Scope& net, int n, int m, Value x, float dropout_probability = 0) {
  const Scope norm = net.numbered("bn", m);
  x = linear(net.numbered("fc", n), x, stored_width_or(norm, n == 1 ? 512 : 256));
  x = dropout(net["dropout"], x, dropout_probability);
  return relu(batch_norm(norm, x)).named(net.numbered("relu", m));
}

}  // namespace

Value conv_bn(const Scope& net, int n, Value x, int64_t stock_width) {
  const Scope norm = net.numbered("bn", n);
  return batch_norm(norm, conv1d(net.numbered("conv", n), x, stored_width_or(norm, stock_width)));
}

Value conv_bn_relu(const Scope& net, int n, Value x, int64_t stock_width) {
  return relu(conv_bn(net, n, x, stock_width)).named(net.numbered("relu", n));
}

Value t_net(const Scope& net, Value points, int64_t k) {
  Value x = conv_bn_relu(net, 1, points, 64);
  x = conv_bn_relu(net, 2, x, 128);
  x = conv_bn_relu(net, 3, x, 1024);
  x = cloud_max(x).named(net["pool"]);
  x = fc_bn_relu(net, 1, 4, x);
  x = fc_bn_relu(net, 2, 5, x);
  return add_identity(linear(net["fc3"], x, k * k), k).named(net["transform"]);
}

Value local_features(const Scope& net, const Architecture& architecture, Value points) {
  Value x = points;
  if (architecture.transforms)
    x = transform(x, t_net(net["stn"], x, 3)).named(net["aligned_points"]);
  x = conv_bn_relu(net, 1, x, 64);
  if (architecture.transforms && architecture.feature_transform) {
    const Value matrices = t_net(net["fstn"], x, x.width());
    x.graph->add_output("feature_transform", matrices);
    x = transform(x, matrices).named(net["aligned_features"]);
  }
  return x;
}

Value global_features(const Scope& net, const Architecture& architecture, Value x) {
  const int last = architecture.point_layers;
  for (int n = 2; n < last; ++n) x = conv_bn_relu(net, n, x, n + 1 < last ? 64 : 128);
  x = architecture.relu_before_max ? conv_bn_relu(net, last, x, 1024) : conv_bn(net, last, x, 1024);
  x.graph->add_output("point_features", x);
  return cloud_max(x).named(net["pool"]);
}

Value encoder(const Scope& net, const Architecture& architecture, Value points) {
  return global_features(net, architecture, local_features(net, architecture, points));
}

Graph pointnet(const Scope& net, const Architecture& architecture, int64_t channels,
               int64_t classes, float dropout_probability, Device device) {
  Graph graph(device);
  Value x = encoder(net["feat"], architecture, graph.points(channels));
  graph.add_output("features", x);
  const int hidden = architecture.hidden_layers;
  for (int n = 1; n <= hidden; ++n)
    x = fc_bn_relu(net, n, n, x, n == hidden ? dropout_probability : 0);
  x = linear(net.numbered("fc", hidden + 1), x, classes);
  graph.add_output("logp", log_softmax(x).named(net["logp"]));
  return graph;
}

}  // namespace onecu
