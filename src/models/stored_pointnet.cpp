#include "models/stored_pointnet.h"

#include <algorithm>
#include <functional>

#include "core/scalar.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/linear.h"

namespace onecu {
namespace {

int64_t value_count(const Scope& tensor) {
  return static_cast<int64_t>(tensor.stored()->read(tensor.path()).values.size());
}

int64_t first_layer_inputs(const Scope& net) {
  return stored_layer_inputs(net["conv1"], net["bn1"]);
}

int64_t encoder_channels(const Scope& net, const Architecture& architecture) {
  if (!architecture.transforms) {
    const int64_t channels = first_layer_inputs(net);
    require(channels >= 3, net.stored()->origin(), ": the first layer takes ", channels,
            " channels, expected at least x, y and z");
    return channels;
  }
  // Two first layers see the input. The larger count is believed, since a file can be cut short
  // but hardly grows.
  int64_t channels = 3;
  for (const Scope& owner : {net["stn"], net}) {
    const int64_t count = value_count(owner["conv1.weight"]);
    channels = std::max(channels, count / stored_width_or(owner["bn1"], kAnyWidth));
  }
  return std::min(channels, kMaxWidth);
}

Architecture with_stored_transforms(Architecture architecture, const Scope& net) {
  architecture.feature_transform = false;
  for (const char* layer : {"conv1", "conv2", "conv3", "fc1", "fc2", "fc3", "bn1", "bn5"}) {
    for (const char* kind : {"weight", "bias"}) {
      if (net.stored()->contains(net["fstn"][layer][kind].path()))
        architecture.feature_transform = true;
    }
  }
  return architecture;
}

// "feat.conv4" for "feat.conv3".
std::string next_in_series(const std::string& layer) {
  return concat(layer.substr(0, layer.size() - 1), layer.back() - '0' + 1);
}

// Whether the stored layer whose weight has this name can take `width` inputs.
bool takes_width(const Weights& stored, const std::string& weight, int64_t width) {
  const Scope layer = Scope(stored)[weight.substr(0, weight.rfind('.'))];
  const int64_t count = value_count(layer["weight"]);
  if (!stored.contains(layer["bias"].path())) return count > width && count % width == 0;
  return width > 1 && count == width * value_count(layer["bias"]);
}

// Folders of the course's model often hold layers that it no longer calls, and those are ignored.
// But a layer that takes the model's scores, or continues a numbered series of layers, belongs to a
// deeper model, whose answers would be wrong without it.
// `stored_name` gives the source's name for one of our tensors.
void refuse_deeper_model(const Weights& stored, const std::vector<std::string>& spares,
                         const std::function<std::string(const std::string&)>& stored_name,
                         const Graph& graph) {
  const int scores = graph[graph.output("logp")].inputs[0];
  for (const std::string& spare : spares) {
    if (spare.substr(spare.rfind('.')) != ".weight") continue;
    const bool has_bias = stored.contains(spare.substr(0, spare.rfind('.')) + ".bias");
    for (int value = 0; value < graph.size(); ++value) {
      if (graph.op<LinearOp>(value) == nullptr) continue;
      const Node& layer = graph[value];
      const bool may_follow = (value == scores && has_bias) ||
                              spare == stored_name(next_in_series(layer.name) + ".weight");
      require(!may_follow || !takes_width(stored, spare, layer.type.width()), stored.origin(),
              ": is a deeper PointNet than onecu knows: ", spare, " takes the ", layer.type.width(),
              " outputs of ", layer.name,
              "; if the model does not call that layer, remove its tensors");
    }
  }
}

}  // namespace

int64_t stored_layer_inputs(const Scope& layer, const Scope& norm) {
  const int64_t out = stored_width_or(norm, kAnyWidth);
  return std::min(std::max<int64_t>(ceil_div(value_count(layer["weight"]), out), 1), kMaxWidth);
}

Graph load_course_pointnet(const Weights& stored, Device device) {
  const Scope net(stored);
  const Architecture architecture = with_stored_transforms({}, net["feat"]);
  Graph graph = pointnet(net, architecture, encoder_channels(net["feat"], architecture), kAnyWidth,
                         0, device);
  std::vector<std::string> spares;
  for (const std::string& name : stored.names()) {
    bool is_spare = name.find('.') != std::string::npos;
    for (int value = 0; value < graph.size(); ++value) {
      if (name == graph[value].name + ".weight") is_spare = false;
    }
    if (is_spare) spares.push_back(name);
  }
  const auto same_name = [](const std::string& name) { return name; };
  refuse_deeper_model(stored, spares, same_name, graph);
  return graph;
}

Graph load_pointnet(const Weights& stored, Device device, float dropout_probability) {
  require(stored.metadata().graph.empty(), stored.origin(),
          ": holds a network of its own, and this takes only PointNet's presets");
  const VariantWeights weights(stored);
  const Scope net(weights);
  const Architecture architecture = with_stored_transforms(weights.architecture(), net["feat"]);
  Graph graph = pointnet(net, architecture, encoder_channels(net["feat"], architecture), kAnyWidth,
                         dropout_probability, device);
  const auto stored_name = [&](const std::string& name) { return weights.stored_name(name); };
  refuse_deeper_model(stored, weights.unused_names(), stored_name, graph);
  const int64_t classes = graph.output_width("logp");
  const auto named = static_cast<int64_t>(stored.metadata().class_names.size());
  require(named == 0 || named == classes, stored.origin(), ": has ", named, " class names for ",
          classes, " classes");
  return graph;
}

Graph load_pointnet_part(PointNetPart part, const Weights& stored, const std::string& prefix,
                         Device device) {
  const Scope net = Scope(stored)[prefix];
  Graph graph(device);
  if (part == PointNetPart::kEncoder) {
    const Architecture architecture = with_stored_transforms({}, net);
    graph.add_output("output",
                     encoder(net, architecture, graph.points(encoder_channels(net, architecture))));
    return graph;
  }
  const int64_t channels = first_layer_inputs(net);
  const int64_t k = part == PointNetPart::kInputTransformer ? 3 : channels;
  require(channels >= k, stored.origin(), ": tensor ", net["conv1.weight"].path(), " has ",
          value_count(net["conv1.weight"]), " values, expected at least ",
          k * stored_width_or(net["bn1"], kAnyWidth), " for x, y and z");
  graph.add_output("output", t_net(net, graph.points(channels), k));
  return graph;
}

}  // namespace onecu
