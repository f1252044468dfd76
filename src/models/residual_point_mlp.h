// A small classifier that is not a PointNet: residual blocks on each point, then each cloud's
// maxima and means side by side. Its output is "logp".
#pragma once

#include "graph/nodes/add.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/cloud_mean.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/relu.h"

namespace onecu {

inline Value residual_block(const Scope& block, Value x) {
  const Value y = relu(batch_norm(block["bn1"], linear(block["fc1"], x, x.width())));
  return relu(x + batch_norm(block["bn2"], linear(block["fc2"], y, x.width())));
}

inline Graph residual_point_mlp(const Scope& net, int64_t width, int64_t classes, Device device) {
  Graph graph(device);
  Value x = relu(batch_norm(net["bn"], linear(net["lift"], graph.points(3), width)));
  x = residual_block(net["block1"], x);
  x = residual_block(net["block2"], x);
  const Value maxima = cloud_max(x), means = cloud_mean(x);
  x = relu(linear(net["hidden"], cat(maxima, means), width));
  graph.add_output("logp", log_softmax(linear(net["scores"], x, classes)));
  return graph;
}

}  // namespace onecu
