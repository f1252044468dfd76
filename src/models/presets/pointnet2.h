// PointNet++, under the tensor names of yanx27's or erikwijmans' code. Its output is "logp".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/loaded_model.h"
#include "models/presets/settings.h"

namespace onecu {

// ShapeNet's. A part model takes each cloud's category as a one-hot row.
constexpr int64_t kPartCategories = 16;

struct Pointnet2 {
  enum class Source { kYanx27, kPointnet2Ops };
  enum class Task { kClassify, kParts, kSemantic };
  using Widths = std::vector<int64_t>;  // Of a run of layers.

  std::string name;
  Source source;
  Task task;

  // What a checkpoint shows. Levels go from fine to coarse.
  std::vector<std::vector<Widths>> levels;  // The layers of each scale of each level.
  Widths global;  // The layers of a last level whose one group holds every centre, if any.
  std::vector<Widths> propagation;
  bool is_multi_scale = false;

  // What it does not show.
  LevelTable centres, radii, neighbours;
  bool repeats_xyz = false;   // Whether the first level's features include the coordinates.
  bool offsets_first = true;  // In a neighbour's row, before its features.
  bool skip_first = true;     // In a propagated row, before the interpolated features.
  std::string interpolation;  // See interpolation_weight_named.

  void apply(const PresetSettings& settings);
  PresetSettings settings() const;
};

// Where the tensors lie. Levels, scales and layers count from 0.
struct Pointnet2Names {
  struct Layer {
    Scope linear, norm, relu;
  };

  Scope level(size_t level) const;
  // The global level has the names of a single-scale one.
  Layer grouped(size_t level, size_t scale, size_t layer, bool is_multi_scale) const;
  Scope propagation(size_t level) const;
  Layer propagated(size_t level, size_t layer) const;
  // Layer `layer` of a Sequential in which each has a BatchNorm and a ReLU.
  static Layer in_sequence(const Scope& sequence, size_t layer);

  Scope net;
  Pointnet2::Source source;
};

// A stored network's widths are those of its weights, which have a bias for every layer.
LoadedModel pointnet2(const Scope& net, const Pointnet2& architecture, int64_t channels,
                      int64_t classes, Device device);

}  // namespace onecu
