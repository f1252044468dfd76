#include "models/presets/stored_pointnet2.h"

#include "graph/nodes/batch_norm.h"
#include "models/presets/stock_pointnet2.h"
#include "models/stored_pointnet.h"

namespace onecu {
namespace {

// A layer with any of its tensors counts, so that a missing one is reported by its name.
bool is_stored(const Pointnet2Names::Layer& layer) {
  const Weights& weights = *layer.linear.stored();
  return weights.contains(layer.linear["weight"].path()) ||
         weights.contains(layer.norm["weight"].path());
}

// The widths of layer(0), layer(1) and so on.
template <class NameOfLayer>
Pointnet2::Widths stored_widths(const NameOfLayer& layer) {
  Pointnet2::Widths widths;
  while (is_stored(layer(widths.size())))
    widths.push_back(stored_width_or(layer(widths.size()).norm, kAnyWidth));
  return widths;
}

std::vector<Pointnet2::Widths> stored_scales(const Pointnet2Names& names, size_t level,
                                             bool is_multi_scale) {
  std::vector<Pointnet2::Widths> scales;
  do {
    const Pointnet2::Widths widths = stored_widths(
        [&](size_t layer) { return names.grouped(level, scales.size(), layer, is_multi_scale); });
    if (widths.empty()) break;
    scales.push_back(widths);
  } while (is_multi_scale);
  return scales;
}

int64_t inputs_of(const Pointnet2Names::Layer& layer) {
  return stored_layer_inputs(layer.linear, layer.norm);
}

// Only yanx27's part models give their finest propagation more than the interpolated features.
Pointnet2::Task stored_task(const Pointnet2Names& names,
                            const std::vector<Pointnet2::Widths>& propagation) {
  if (propagation.empty()) return Pointnet2::Task::kClassify;
  const bool has_skip =
      propagation.size() > 1 && inputs_of(names.propagated(0, 0)) > propagation[1].back();
  return has_skip && names.source == Pointnet2::Source::kYanx27 ? Pointnet2::Task::kParts
                                                                : Pointnet2::Task::kSemantic;
}

Pointnet2 stored_architecture(const Pointnet2Names& names) {
  const bool is_multi_scale =
      is_stored(names.grouped(0, names.source == Pointnet2::Source::kYanx27 ? 0 : 1, 0, true));
  std::vector<Pointnet2::Widths> propagation;
  while (is_stored(names.propagated(propagation.size(), 0))) {
    propagation.push_back(
        stored_widths([&](size_t layer) { return names.propagated(propagation.size(), layer); }));
  }
  const Pointnet2::Task task = stored_task(names, propagation);

  Pointnet2 net;
  for (const Pointnet2& stock : stock_pointnet2s()) {
    if (stock.source == names.source && stock.task == task &&
        stock.is_multi_scale == is_multi_scale)
      net = stock;
  }
  net.propagation = propagation;
  net.levels.clear();
  while (is_stored(names.grouped(net.levels.size(), 0, 0, is_multi_scale)))
    net.levels.push_back(stored_scales(names, net.levels.size(), is_multi_scale));
  if (task != Pointnet2::Task::kSemantic) {
    // Only in yanx27's multi-scale models does the global level have names of its own.
    const auto rest = stored_scales(names, net.levels.size(), false);
    net.global = rest.empty() ? net.levels.back()[0] : rest[0];
    if (rest.empty()) net.levels.pop_back();
  }
  const size_t levels = net.levels.size() + (net.global.empty() ? 0 : 1);
  require(!net.levels.empty() && (propagation.empty() || propagation.size() == levels),
          "is not a PointNet++ that onecu knows: it has ", levels,
          " levels of set abstraction and ", propagation.size(), " of feature propagation");
  return net;
}

}  // namespace

LoadedModel load_pointnet2(const Weights& weights, Pointnet2::Source source, Device device) {
  const Pointnet2Names names{Scope(weights), source};
  Pointnet2 net = stored_architecture(names);
  const int64_t features = inputs_of(names.grouped(0, 0, 0, net.is_multi_scale)) - 3;
  if (features < 3) net.repeats_xyz = false;
  net.apply(weights.metadata().settings);
  return pointnet2(names.net, net, net.repeats_xyz ? features : features + 3, kAnyWidth, device);
}

}  // namespace onecu
