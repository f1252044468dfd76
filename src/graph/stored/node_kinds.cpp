#include "graph/stored/node_kinds.h"

#include <algorithm>
#include <memory>

#include "graph/nodes/avg_pool2d.h"
#include "graph/nodes/batch_norm2d.h"
#include "graph/nodes/binary.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/channel_reductions.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/cloud_mean.h"
#include "graph/nodes/cloud_sum.h"
#include "graph/nodes/columns.h"
#include "graph/nodes/constant.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/layer_norm.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/matmul.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/prelu.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/reshape.h"
#include "graph/nodes/search.h"
#include "graph/nodes/softmax.h"
#include "graph/nodes/transform.h"

namespace onecu {
namespace {

float number_within(const NodeSettings& settings, const char* key, float fallback, float most) {
  const float value = settings.number(key, fallback);
  require(value >= 0 && value <= most, key, " must be from 0 to ", most, ", not ", value);
  return value;
}

int64_t layer_width(const NodeSettings& settings, const char* key, int64_t most = kMaxWidth) {
  const int64_t width = settings.integer(key);
  require(width <= most, key, " must be at most ", most, ", not ", width);
  return width;
}

Size2d pair_of(const NodeSettings& settings, const char* key) {
  const std::vector<int32_t> sizes = settings.integers(key);
  require(sizes.size() == 2, key, " must be a height and a width, such as 3,3");
  return {sizes[0], sizes[1]};
}

Sliding sliding_of(const NodeSettings& settings) {
  return {pair_of(settings, "stride"), pair_of(settings, "padding")};
}

Pooling pooling_of(const NodeSettings& settings) {
  const bool rounds_up = settings.has("ceil") && settings.integer("ceil", 0) != 0;
  return {pair_of(settings, "kernel"), sliding_of(settings),
          rounds_up ? Rounding::kCeil : Rounding::kFloor};
}

// Kernels read the points of a cloud as [points, channels].
Value with_vector_rows(Value x) {
  require_vector_rows("an op on clouds", x.type());
  return x;
}

Value stored_batch_norm(const NodeArguments& node) {
  const Value x = node[0];
  BatchNorm1d layer(*node.scope.stored(), node.scope.path(), x.device(), x.type().row[0]);
  layer.parameters.eps = number_within(node.settings, "eps", layer.parameters.eps, 1);
  layer.parameters.momentum =
      number_within(node.settings, "momentum", layer.parameters.momentum, 1);
  const std::shared_ptr<Op> op = x.type().row.rank() == 1 ? std::make_shared<BatchNormOp>(layer)
                                                          : std::make_shared<BatchNorm2dOp>(layer);
  return Graph::apply(op, {x}, node.scope.path());
}

Value stored_prelu(const NodeArguments& node) {
  const Weights& weights = *node.scope.stored();
  if (weights.read(node.scope["weight"].path()).values.size() != 1)
    return prelu(node.scope, with_vector_rows(node[0]));
  const Prelu shared(weights, node.scope.path(), node[0].device(), 1);
  return Graph::apply(std::make_shared<PreluOp>(shared), {node[0]}, node.scope.path());
}

Value stored_pointwise(const NodeArguments& node) {
  const std::vector<std::string>& names = pointwise_names();
  const std::string name = node.settings.text("function");
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "the function ", name, " is unknown; is it from a newer onecu?");
  return pointwise(node[0], static_cast<PointwiseFunction>(found - names.begin()),
                   node.settings.number("a", 0), node.settings.number("b", 0));
}

Value stored_conv2d(const NodeArguments& node) {
  const Size2d kernel = pair_of(node.settings, "kernel");
  const int64_t out = layer_width(node.settings, "out");
  const Sliding sliding = sliding_of(node.settings);
  const Shape image = one_image("conv2d", node[0].type());
  require_indexable("conv2d", {out, image[1], kernel.height, kernel.width});
  require(node.scope.stored()->contains(node.scope["bias"].path()), "tensor ",
          node.scope["bias"].path(), " is missing");
  return conv2d(node.scope, node[0], out, kernel, sliding);
}

Value stored_add_identity(const NodeArguments& node) {
  const int64_t k = node.settings.integer("k");
  require(k * k == node[0].width(), "k is ", k, ", and the input has ", node[0].width(),
          " channels");
  return add_identity(node[0], k);
}

Value stored_ball_query(const NodeArguments& node) {
  return ball_query(node[0], node[1], node.settings.precise_number("radius"),
                    node.settings.integer("count"));
}

Value stored_interpolation_weights(const NodeArguments& node) {
  return interpolation_weights(node[0], interpolation_weight_named(node.settings.text("form")));
}

}  // namespace

const std::map<std::string, NodeKind>& node_kinds() {
  using N = const NodeArguments&;
  static const std::map<std::string, NodeKind> kinds{
      {"points", {0, [](N n) { return n.graph.points(layer_width(n.settings, "channels")); }}},
      {"input", {0, [](N n) { return n.graph.input(n.settings.shape("shape")); }}},
      {"constant", {1, [](N n) { return constant(n.scope, n[0], n.settings.shape("shape")); }}},
      {"linear", {1, [](N n) { return linear(n.scope, n[0], n.settings.integer("out")); }}},
      {"batch_norm", {1, stored_batch_norm}},
      {"layer_norm",
       {1,
        [](N n) { return layer_norm(n.scope, n[0], number_within(n.settings, "eps", 1e-5F, 1)); }}},
      {"dropout",
       {1, [](N n) { return dropout(n.scope, n[0], number_within(n.settings, "p", 0.5F, 1)); }}},
      {"relu", {1, [](N n) { return relu(n[0]); }}},
      {"prelu", {1, stored_prelu}},
      {"pointwise", {1, stored_pointwise}},
      {"add", {2, [](N n) { return add(n[0], n[1]); }}},
      {"sub", {2, [](N n) { return n[0] - n[1]; }}},
      {"mul", {2, [](N n) { return n[0] * n[1]; }}},
      {"div", {2, [](N n) { return n[0] / n[1]; }}},
      {"maximum", {2, [](N n) { return maximum(n[0], n[1]); }}},
      {"minimum", {2, [](N n) { return minimum(n[0], n[1]); }}},
      {"mask", {2, [](N n) { return mask(n[0], n[1]); }}},
      {"softmax", {1, [](N n) { return softmax(n[0]); }}},
      {"log_softmax", {1, [](N n) { return log_softmax(n[0]); }}},
      {"channel_sum", {1, [](N n) { return channel_sum(n[0]); }}},
      {"channel_max", {1, [](N n) { return channel_max(n[0]); }}},
      {"cloud_max", {1, [](N n) { return cloud_max(with_vector_rows(n[0])); }}},
      {"cloud_mean", {1, [](N n) { return cloud_mean(with_vector_rows(n[0])); }}},
      {"cloud_sum", {1, [](N n) { return cloud_sum(with_vector_rows(n[0])); }}},
      {"expand", {2, [](N n) { return expand(n[0], n[1]); }}},
      {"cat", {2, [](N n) { return cat(n[0], n[1]); }}},
      {"columns", {1, [](N n) { return columns(n[0], n.settings.integers("take")); }}},
      {"reshape", {1, [](N n) { return reshape(n[0], n.settings.shape("shape")); }}},
      {"add_identity", {1, stored_add_identity}},
      {"transform", {2, [](N n) { return transform(with_vector_rows(n[0]), n[1]); }}},
      {"matmul", {2, [](N n) { return matmul(n[0], n[1]); }}},
      {"farthest_points",
       {1, [](N n) { return farthest_points(n[0], n.settings.integer("count")); }}},
      {"ball_query", {2, stored_ball_query}},
      {"nearest_neighbours",
       {2, [](N n) { return nearest_neighbours(n[0], n[1], n.settings.integer("count")); }}},
      {"neighbour_distances", {3, [](N n) { return neighbour_distances(n[0], n[1], n[2]); }}},
      {"gather", {2, [](N n) { return gather(n[0], n[1]); }}},
      {"gather_offsets", {3, [](N n) { return gather_offsets(n[0], n[1], n[2]); }}},
      {"interpolation_weights", {1, stored_interpolation_weights}},
      {"interpolate", {3, [](N n) { return interpolate(n[0], n[1], n[2]); }}},
      {"group_max", {1, [](N n) { return group_max(n[0], n.settings.integer("size")); }}},
      {"group_sum", {1, [](N n) { return group_sum(n[0], n.settings.integer("size")); }}},
      {"repeat_rows", {1, [](N n) { return repeat_rows(n[0], n.settings.integer("size")); }}},
      {"conv2d", {1, stored_conv2d}},
      {"max_pool2d", {1, [](N n) { return max_pool2d(n[0], pooling_of(n.settings)); }}},
      {"avg_pool2d", {1, [](N n) { return avg_pool2d(n[0], pooling_of(n.settings)); }}},
  };
  return kinds;
}

}  // namespace onecu
