#include "io/seeta_model.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace onecu {
namespace {

constexpr int kMostSeetaLayers = 4096;
constexpr int kDeepestSeetaNesting = 64;
constexpr int kMostSeetaPorts = 256;
constexpr int kLargestSeetaCrop = 4096;

// A net whose layers have joined the model. A container's links come after its children, so until
// those are read, the net's own input i goes by the value -1 - i.
struct SeetaNet {
  int first_layer, end_layer;
  int inputs;
  std::vector<int> outputs;
};

class SeetaNetReader {
 public:
  SeetaNetReader(SeetaReader& reader, SeetaModel& model) : reader_(reader), layers_(model.layers) {}

  SeetaNet read(int depth) {  // NOLINT(misc-no-recursion): the depth is bounded.
    const std::string type = reader_.text();
    if (type != "Common") return read_layer(type);
    reader_.check(depth < kDeepestSeetaNesting, "containers are nested over ", depth, " deep");
    const SeetaParameters parameters(reader_);
    const auto count = [&](const char* key, int most) {
      const int value = required_parameter(reader_, type, parameters.integers, key);
      reader_.check(value >= 1 && value <= most, key, " is ", value, ", not 1 to ", most);
      return value;
    };
    SeetaNet net{layer_count(), 0, count("num_in", kMostSeetaPorts), {}};
    net.outputs.resize(count("num_out", kMostSeetaPorts));
    std::vector<SeetaNet> children(count("num_subnet", kMostSeetaLayers));
    for (SeetaNet& child : children) child = read(depth + 1);
    net.end_layer = layer_count();
    read_links(net, children);
    return net;
  }

  void connect(const SeetaNet& net, const std::vector<int>& values) {
    for (int i = net.first_layer; i < net.end_layer; ++i) {
      for (int& input : layers_[i].inputs) input = input < 0 ? values[-1 - input] : input;
    }
  }

 private:
  int layer_count() const { return static_cast<int>(layers_.size()); }

  SeetaNet read_layer(const std::string& type) {
    reader_.check(layer_count() < kMostSeetaLayers, "has over ", kMostSeetaLayers, " layers");
    layers_.push_back(read_seeta_layer(reader_, type));
    std::vector<int>& inputs = layers_.back().inputs;
    std::iota(inputs.rbegin(), inputs.rend(), -static_cast<int>(inputs.size()));
    return {layer_count() - 1, layer_count(), static_cast<int>(inputs.size()), {layer_count()}};
  }

  void read_links(SeetaNet& net, const std::vector<SeetaNet>& children) {
    std::vector<std::vector<bool>> used;  // Of the children that have been linked.
    const auto read_link = [&](int first_source) {
      const int source = reader_.integer(), index = reader_.integer();
      reader_.check(source >= first_source && source < static_cast<int>(used.size()),
                    "a link comes from net ", source, ", which is not an earlier one");
      const int ports = source < 0 ? net.inputs : static_cast<int>(used[source].size());
      reader_.check(index >= 0 && index < ports, "a link asks for value ", index, " of ", ports);
      if (source < 0) return -1 - index;
      used[source][index] = true;
      return children[source].outputs[index];
    };
    for (const SeetaNet& child : children) {
      std::vector<int> values(child.inputs);
      for (int& value : values) value = read_link(-1);
      connect(child, values);
      used.emplace_back(child.outputs.size(), false);
    }
    for (int& output : net.outputs) output = read_link(0);
    for (size_t i = 0; i < used.size(); ++i) {
      reader_.check(std::count(used[i].begin(), used[i].end(), false) == 0,
                    "nothing takes an output of net ", i, " of a container");
    }
  }

  SeetaReader& reader_;
  std::vector<SeetaLayer>& layers_;
};

}  // namespace

SeetaModel read_seeta_model(const std::string& path) {
  SeetaReader reader(path);
  SeetaModel model;
  model.origin = path;
  for (int32_t* size : {&model.channels, &model.height, &model.width}) {
    *size = reader.integer();
    require(*size >= 1 && *size <= kLargestSeetaCrop, path,
            ": is not a SeetaFace model: it does not start with a crop's size");
  }
  model.feature_size = reader.integer();
  SeetaNetReader nets(reader, model);
  const SeetaNet root = nets.read(0);
  reader.require_end();
  require(root.inputs == 1, path, ": the network takes ", root.inputs, " inputs, not one picture");
  nets.connect(root, {0});
  model.output = root.outputs[0];
  return model;
}

void write_seeta_model(const std::string& path, const SeetaModel& model) {
  SeetaWriter writer(path);
  for (const int32_t size : {model.channels, model.height, model.width, model.feature_size}) {
    writer.integer(size);
  }
  SeetaParameters container;
  container.integers = {
      {"num_subnet", static_cast<int32_t>(model.layers.size())}, {"num_in", 1}, {"num_out", 1}};
  writer.text("Common");
  container.write(writer);
  for (const SeetaLayer& layer : model.layers) write_seeta_layer(writer, layer);
  const auto link_to = [&](int value) {
    writer.integer(value - 1);
    writer.integer(0);
  };
  for (const SeetaLayer& layer : model.layers) {
    std::for_each(layer.inputs.begin(), layer.inputs.end(), link_to);
  }
  link_to(model.output);
  writer.commit();
}

}  // namespace onecu
