#include "models/presets/pointnet2.h"

#include <cmath>

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/columns.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/search.h"

namespace onecu {
namespace {

using StoredAs = LinearOp::StoredAs;

// Features that a level lacks.
constexpr Value kNoFeatures{nullptr, -1};

Value joined(Value a, Value b, bool a_first = true) {
  if (a.graph == nullptr || b.graph == nullptr) return a.graph != nullptr ? a : b;
  return a_first ? cat(a, b) : cat(b, a);
}

int64_t whole_count(const char* setting, double number) {
  require(number == std::floor(number) && number <= kMaxSearchCount, "the setting ", setting,
          " takes whole numbers up to ", kMaxSearchCount, ", not ", number);
  return static_cast<int64_t>(number);
}

Pointnet2Names::Layer listed_layer(const Scope& scope, size_t layer) {
  return {scope[concat("mlp_convs.", layer)], scope[concat("mlp_bns.", layer)],
          scope[concat("mlp_relus.", layer)]};
}

class Pointnet2Builder {
 public:
  Pointnet2Builder(const Scope& net, const Pointnet2& architecture, LoadedModel& model)
      : net_(net),
        names_{net, architecture.source},
        architecture_(architecture),
        is_ops_(architecture.source == Pointnet2::Source::kPointnet2Ops),
        model_(model) {}

  Value scores(Value points, int64_t classes) {
    const auto extra = static_cast<int32_t>(points.width() - 3);
    std::vector<Level> levels{{extra > 0 ? columns(points, 0, 3) : points, kNoFeatures}};
    if (architecture_.repeats_xyz) {
      levels[0].features = points;
    } else if (extra > 0) {
      levels[0].features = columns(points, 3, extra);
    }
    for (size_t level = 0; level < architecture_.levels.size(); ++level)
      levels.push_back(set_abstraction(level, levels.back()));
    if (!architecture_.global.empty()) levels.push_back(global_abstraction(levels.back()));
    Value x = levels.back().features;
    if (architecture_.task == Pointnet2::Task::kClassify) return classifier(x, classes);

    if (architecture_.task == Pointnet2::Task::kParts) {
      const Value category = expand(model_.graph.input({kPartCategories}), points);
      levels[0].features = cat(category, joined(levels[0].xyz, levels[0].features));
    } else if (!is_ops_) {
      levels[0].features = kNoFeatures;
    }
    for (size_t level = levels.size() - 1; level-- > 0;)
      x = feature_propagation(level, levels[level], {levels[level + 1].xyz, x});
    return segmenter(x, classes);
  }

 private:
  struct Level {
    Value xyz, features;
  };

  Value layer(const Pointnet2Names::Layer& names, Value x, int64_t width, StoredAs stored_as) {
    if (is_ops_) model_.frozen.insert(names.linear["bias"].path());
    x = LinearOp::append(names.linear, x, stored_width_or(names.norm, width), stored_as);
    return relu(batch_norm(names.norm, x)).named(names.relu);
  }

  // In yanx27's heads, such as fc1, bn1 and relu1.
  Pointnet2Names::Layer numbered_layer(const char* stem, int number) const {
    return {net_.numbered(stem, number), net_.numbered("bn", number),
            net_.numbered("relu", number)};
  }

  Level set_abstraction(size_t level, const Level& fine) {
    const Scope scope = names_.level(level);
    const Value picks =
        farthest_points(fine.xyz, whole_count("centres", architecture_.centres[level][0]));
    Level coarse{gather(fine.xyz, picks).named(scope["centres"]), kNoFeatures};
    for (size_t scale = 0; scale < architecture_.levels[level].size(); ++scale) {
      const int64_t count = whole_count("neighbours", architecture_.neighbours[level][scale]);
      const Value ball = ball_query(fine.xyz, coarse.xyz, architecture_.radii[level][scale], count)
                             .named(scope.numbered("ball", scale));
      const Value offsets = gather_offsets(fine.xyz, ball, coarse.xyz);
      Value x = joined(offsets, fine.features.graph ? gather(fine.features, ball) : kNoFeatures,
                       architecture_.offsets_first);
      size_t depth = 0;
      for (const int64_t width : architecture_.levels[level][scale]) {
        x = layer(names_.grouped(level, scale, depth++, architecture_.is_multi_scale), x, width,
                  StoredAs::kConv2d);
      }
      x = group_max(x, count).named(scope.numbered("pool", scale));
      coarse.features = joined(coarse.features, x);
    }
    return coarse;
  }

  Level global_abstraction(const Level& fine) {
    const size_t level = architecture_.levels.size();
    Value x = cat(fine.xyz, fine.features);
    size_t depth = 0;
    for (const int64_t width : architecture_.global)
      x = layer(names_.grouped(level, 0, depth++, false), x, width, StoredAs::kConv2d);
    return {kNoFeatures, group_max(x, x.type().rows.each).named(names_.level(level)["pool0"])};
  }

  Value feature_propagation(size_t level, const Level& fine, const Level& coarse) {
    Value x = coarse.features;
    if (coarse.xyz.graph == nullptr) {
      x = expand(x, fine.xyz);
    } else {
      const Value nearest = nearest_neighbours(coarse.xyz, fine.xyz, 3);
      const Value weights =
          interpolation_weights(neighbour_distances(coarse.xyz, fine.xyz, nearest),
                                interpolation_weight_named(architecture_.interpolation));
      x = interpolate(x, nearest, weights);
    }
    x = joined(fine.features, x.named(names_.propagation(level)["interpolated"]),
               architecture_.skip_first);
    size_t depth = 0;
    for (const int64_t width : architecture_.propagation[level]) {
      x = layer(names_.propagated(level, depth++), x, width,
                is_ops_ ? StoredAs::kConv2d : StoredAs::kConv1d);
    }
    return x;
  }

  Value classifier(Value x, int64_t classes) {
    if (is_ops_) {
      const Scope head = net_["fc_layer"];
      x = layer(Pointnet2Names::in_sequence(head, 0), x, 512, StoredAs::kLinear);
      x = layer(Pointnet2Names::in_sequence(head, 1), x, 256, StoredAs::kLinear);
      return linear(head["7"], dropout(head["6"], x, 0.5F), classes);
    }
    x = dropout(net_["drop1"], layer(numbered_layer("fc", 1), x, 512, StoredAs::kLinear), 0.4F);
    x = layer(numbered_layer("fc", 2), x, 256, StoredAs::kLinear);
    x = dropout(net_["drop2"], x, architecture_.is_multi_scale ? 0.5F : 0.4F);
    return linear(net_["fc3"], x, classes);
  }

  Value segmenter(Value x, int64_t classes) {
    if (!is_ops_) {
      x = layer(numbered_layer("conv", 1), x, 128, StoredAs::kConv1d);
      return conv1d(net_["conv2"], dropout(net_["drop1"], x, 0.5F), classes);
    }
    // The original misspells this name, and some forks do not.
    const bool is_respelled =
        net_.stored() != nullptr && net_.stored()->contains(net_["fc_layer.0.weight"].path());
    const Scope head = net_[is_respelled ? "fc_layer" : "fc_lyaer"];
    x = layer(Pointnet2Names::in_sequence(head, 0), x, 128, StoredAs::kConv1d);
    return conv1d(head["4"], dropout(head["3"], x, 0.5F), classes);
  }

  Scope net_;
  Pointnet2Names names_;
  const Pointnet2& architecture_;
  bool is_ops_;
  LoadedModel& model_;
};

void require_number_for_each(const char* setting, const LevelTable& table,
                             const LevelTable& pattern) {
  bool fits = table.size() == pattern.size();
  for (size_t level = 0; fits && level < table.size(); ++level)
    fits = table[level].size() == pattern[level].size();
  require(fits, "the setting ", setting, " is ", setting_text(table),
          ", and this model's levels need one of the form ", setting_text(pattern));
}

}  // namespace

void Pointnet2::apply(const PresetSettings& settings) {
  read_setting(settings, "centres", centres);
  read_setting(settings, "radii", radii);
  read_setting(settings, "neighbours", neighbours);
  read_setting(settings, "repeat_xyz", repeats_xyz);
  read_setting(settings, "offsets_first", offsets_first);
  read_setting(settings, "skip_first", skip_first);
  if (settings.count("interpolation") != 0) interpolation = settings.at("interpolation");
}

PresetSettings Pointnet2::settings() const {
  PresetSettings all{{"centres", setting_text(centres)},
                     {"radii", setting_text(radii)},
                     {"neighbours", setting_text(neighbours)},
                     {"repeat_xyz", setting_text(repeats_xyz)},
                     {"offsets_first", setting_text(offsets_first)}};
  if (task == Task::kClassify) return all;
  all["skip_first"] = setting_text(skip_first);
  all["interpolation"] = interpolation;
  return all;
}

Scope Pointnet2Names::level(size_t level) const {
  return source == Pointnet2::Source::kYanx27 ? net[concat("sa", level + 1)]
                                              : net[concat("SA_modules.", level)];
}

Pointnet2Names::Layer Pointnet2Names::grouped(size_t level, size_t scale, size_t layer,
                                              bool is_multi_scale) const {
  const Scope scope = this->level(level);
  if (source == Pointnet2::Source::kPointnet2Ops)
    return in_sequence(scope[concat("mlps.", scale)], layer);
  if (!is_multi_scale) return listed_layer(scope, layer);
  return {scope[concat("conv_blocks.", scale, ".", layer)],
          scope[concat("bn_blocks.", scale, ".", layer)],
          scope[concat("relu_blocks.", scale, ".", layer)]};
}

Scope Pointnet2Names::propagation(size_t level) const {
  return source == Pointnet2::Source::kYanx27 ? net[concat("fp", level + 1)]
                                              : net[concat("FP_modules.", level)];
}

Pointnet2Names::Layer Pointnet2Names::propagated(size_t level, size_t layer) const {
  return source == Pointnet2::Source::kYanx27 ? listed_layer(propagation(level), layer)
                                              : in_sequence(propagation(level)["mlp"], layer);
}

Pointnet2Names::Layer Pointnet2Names::in_sequence(const Scope& sequence, size_t layer) {
  return {sequence[concat(3 * layer)], sequence[concat(3 * layer + 1)],
          sequence[concat(3 * layer + 2)]};
}

LoadedModel pointnet2(const Scope& net, const Pointnet2& architecture, int64_t channels,
                      int64_t classes, Device device) {
  LevelTable scales;
  for (const auto& level : architecture.levels) scales.emplace_back(level.size(), 1);
  require_number_for_each("centres", architecture.centres, LevelTable(scales.size(), {1}));
  require_number_for_each("radii", architecture.radii, scales);
  require_number_for_each("neighbours", architecture.neighbours, scales);
  require(channels >= 3, "the model would take ", channels, " channels, and needs x, y and z");

  LoadedModel model{Graph(device), {"logp"}, architecture.name};
  model.settings = architecture.settings();
  const Value scores =
      Pointnet2Builder(net, architecture, model).scores(model.graph.points(channels), classes);
  model.graph.add_output("logp", log_softmax(scores).named(net["logp"]));
  return model;
}

}  // namespace onecu
