#include "models/presets/presets.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/draw_parameters.h"
#include "layers/parameters.h"
#include "models/presets/pointnet_segmenters.h"
#include "models/presets/stock_pointnet2.h"
#include "models/presets/stored_pointnet2.h"
#include "models/stored_pointnet.h"

namespace onecu {
namespace {

enum class PresetFamily { kNone, kYanx27, kPointnet2Ops, kSemSeg, kPartSeg };

bool has_suffix(const std::string& text, const std::string& suffix) {
  return text.size() >= suffix.size() &&
         text.compare(text.size() - suffix.size(), suffix.size(), suffix) == 0;
}

// Shows a preset's tensors without their prefix, such as "module.". A layer of pointnet2_ops that
// comes before a BatchNorm has no bias, which reads as zeros.
class PresetWeights : public Weights {
 public:
  explicit PresetWeights(const Weights& stored) : stored_(stored) {
    const std::pair<const char*, PresetFamily> marks[] = {
        {"sa1.mlp_convs.0.weight", PresetFamily::kYanx27},
        {"sa1.conv_blocks.0.0.weight", PresetFamily::kYanx27},
        {"SA_modules.0.mlps.0.0.weight", PresetFamily::kPointnet2Ops},
        {"convs1.weight", PresetFamily::kPartSeg},
        {"feat.conv1.weight", PresetFamily::kSemSeg}};
    for (const std::string& name : stored.names()) {
      for (const auto& mark : marks) {
        if (!has_suffix("." + name, concat(".", mark.first))) continue;
        prefix_ = name.substr(0, name.size() - std::string(mark.first).size());
        family_ = mark.second;
        // A classifier has the same encoder as a semantic segmenter, and may have spare tensors.
        const bool is_pointnet =
            family_ == PresetFamily::kSemSeg || family_ == PresetFamily::kPartSeg;
        if (!is_pointnet || (has("conv4.weight") && !has("fc1.weight"))) return;
      }
    }
    family_ = PresetFamily::kNone;
  }

  PresetFamily family() const { return family_; }
  const std::string& prefix() const { return prefix_; }

  bool contains(const std::string& name) const override {
    return has(name) || !norm_after_absent_bias(name).empty();
  }
  StoredTensor read(const std::string& name) const override {
    const std::string norm = norm_after_absent_bias(name);
    if (norm.empty()) return stored_.read(prefix_ + name);
    StoredTensor zeros = stored_.read(prefix_ + norm);
    std::fill(zeros.values.begin(), zeros.values.end(), 0.0F);
    return zeros;
  }
  std::vector<std::string> names() const override {
    std::vector<std::string> own;
    for (const std::string& name : stored_.names()) {
      if (name.compare(0, prefix_.size(), prefix_) == 0) own.push_back(name.substr(prefix_.size()));
    }
    return own;
  }
  ModelMetadata metadata() const override { return stored_.metadata(); }
  std::string origin() const override { return stored_.origin(); }

 private:
  bool has(const std::string& name) const { return stored_.contains(prefix_ + name); }

  // "mlp.4.running_var" for "mlp.3.bias", if only the first of them is stored.
  std::string norm_after_absent_bias(const std::string& name) const {
    if (family_ != PresetFamily::kPointnet2Ops || !has_suffix(name, ".bias") || has(name))
      return "";
    const size_t number = name.rfind('.', name.rfind('.') - 1) + 1;
    const std::string norm =
        concat(name.substr(0, number), std::stoi(name.substr(number)) + 1, ".running_var");
    return has(norm) ? norm : "";
  }

  const Weights& stored_;
  std::string prefix_;
  PresetFamily family_ = PresetFamily::kNone;
};

LoadedModel stored_preset(const PresetWeights& weights, Device device) {
  const Scope net(weights);
  if (weights.family() == PresetFamily::kSemSeg) {
    const bool has_feature_transform =
        weights.contains("feat.fstn.conv1.weight") || weights.contains("feat.fstn.fc3.weight");
    return pointnet_sem_seg(net, has_feature_transform, weights.metadata().settings,
                            stored_layer_inputs(net["feat.conv1"], net["feat.bn1"]), kAnyWidth,
                            device);
  }
  if (weights.family() == PresetFamily::kPartSeg)
    return pointnet_part_seg(net, stored_layer_inputs(net["conv1"], net["bn1"]), kAnyWidth, device);
  return load_pointnet2(weights,
                        weights.family() == PresetFamily::kYanx27
                            ? Pointnet2::Source::kYanx27
                            : Pointnet2::Source::kPointnet2Ops,
                        device);
}

// A layer that the preset does not call belongs to another model, whose answers would be wrong.
void require_no_spare_layer(const Weights& weights, const LoadedModel& model) {
  ParameterList list;
  model.graph.list_parameters(list);
  std::set<std::string> used;
  for (const ParameterList::Item& item : list.items) used.insert(item.name);
  for (const std::string& name : weights.names()) {
    require(!has_suffix(name, ".weight") || used.count(name) != 0, "looks like ", model.name,
            ", which has no tensor ", name, "; bring the module itself with onecu.from_module");
  }
}

LoadedModel blank_preset(const std::string& name, int64_t channels, int64_t classes,
                         const PresetSettings& settings) {
  if (name == "pointnet_part_seg") return pointnet_part_seg({}, channels, classes, Device::kCpu);
  if (name == "pointnet_sem_seg" || name == "pointnet_dense_cls") {
    return pointnet_sem_seg({}, name == "pointnet_sem_seg", settings, channels, classes,
                            Device::kCpu);
  }
  for (Pointnet2 net : stock_pointnet2s()) {
    if (net.name != name) continue;
    net.apply(settings);
    return pointnet2({}, net, channels, classes, Device::kCpu);
  }
  std::string names;
  for (const std::string& known : preset_names()) names += " " + known;
  fail("no preset is named ", name, "; there are:", names);
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names{"pointnet_sem_seg", "pointnet_dense_cls", "pointnet_part_seg"};
  for (const Pointnet2& net : stock_pointnet2s()) names.push_back(net.name);
  return names;
}

MemoryWeights new_preset_weights(const std::string& name, int64_t channels, int64_t classes,
                                 const PresetSettings& settings, RandomKey key) {
  require(channels >= 3 && channels <= kMaxWidth, "a model takes 3 to ", kMaxWidth,
          " channels, not ", channels);
  require(classes >= 1 && classes <= kMaxWidth, "a model has 1 to ", kMaxWidth, " classes, not ",
          classes);
  const LoadedModel model = blank_preset(name, channels, classes, settings);
  require_known_settings(model, settings);
  draw_parameters(model.graph, key);
  MemoryWeights weights = state_dict(model.graph);
  for (const std::string& absent : model.frozen) weights.tensors.erase(absent);
  weights.remembered.settings = model.settings;
  return weights;
}

bool is_preset(const Weights& weights) {
  return PresetWeights(weights).family() != PresetFamily::kNone;
}

LoadedModel load_preset(const Weights& weights, Device device) {
  const PresetWeights own(weights);
  const std::string origin = weights.origin() + ": ";
  try {
    LoadedModel model = stored_preset(own, device);
    require_no_spare_layer(own, model);
    ParameterList list;
    if (!own.prefix().empty()) model.graph.list_parameters(list);
    for (const ParameterList::Item& item : list.items)
      model.renamed[item.name] = own.prefix() + item.name;
    return model;
  } catch (const Error& error) {
    const std::string message = error.what();
    fail(message.compare(0, origin.size(), origin) == 0 ? "" : origin, message);
  }
}

void require_known_settings(const LoadedModel& model, const PresetSettings& settings) {
  std::string names;
  for (const auto& known : model.settings) names += " " + known.first;
  for (const auto& setting : settings) {
    require(model.settings.count(setting.first) != 0, model.name, " has no setting ", setting.first,
            "; it has", names.empty() ? " none" : ":" + names);
  }
}

}  // namespace onecu
