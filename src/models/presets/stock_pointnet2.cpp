#include "models/presets/stock_pointnet2.h"

namespace onecu {
namespace {

using Widths = Pointnet2::Widths;
using Task = Pointnet2::Task;

struct StockScale {
  double radius, neighbours;
  Widths widths;
};

struct StockLevel {
  double centres;
  std::vector<StockScale> scales;
};

Pointnet2 yanx27_pointnet2(const char* name, Task task, const std::vector<StockLevel>& levels,
                           const std::vector<Widths>& propagation = {}) {
  Pointnet2 net;
  net.name = name, net.source = Pointnet2::Source::kYanx27, net.task = task;
  for (const StockLevel& level : levels) {
    net.centres.push_back({level.centres});
    net.levels.emplace_back(), net.radii.emplace_back(), net.neighbours.emplace_back();
    for (const StockScale& scale : level.scales) {
      net.levels.back().push_back(scale.widths);
      net.radii.back().push_back(scale.radius);
      net.neighbours.back().push_back(scale.neighbours);
    }
  }
  if (task != Task::kSemantic) net.global = {256, 512, 1024};
  net.propagation = propagation;
  net.is_multi_scale = levels[0].scales.size() > 1;
  net.repeats_xyz = task != Task::kClassify;
  net.offsets_first = !net.is_multi_scale;
  net.interpolation = "yanx27";
  return net;
}

Pointnet2 erikwijmans_pointnet2(const char* name, Task task, const std::vector<StockLevel>& levels,
                                const std::vector<Widths>& propagation = {}) {
  Pointnet2 net = yanx27_pointnet2(name, task, levels, propagation);
  net.source = Pointnet2::Source::kPointnet2Ops;
  net.repeats_xyz = false, net.offsets_first = true, net.skip_first = false;
  net.interpolation = "pointnet2_ops";
  return net;
}

std::vector<Pointnet2> list_stock_pointnet2s() {
  const Widths tiny{32, 32, 64}, small{64, 64, 128}, medium{64, 96, 128}, large{128, 128, 256},
      larger{128, 196, 256}, largest{256, 256, 512};
  const std::vector<StockLevel> shape{{512, {{0.2, 32, small}}}, {128, {{0.4, 64, large}}}};
  const std::vector<StockLevel> shape_msg{
      {512, {{0.1, 16, tiny}, {0.2, 32, small}, {0.4, 128, medium}}},
      {128, {{0.2, 32, small}, {0.4, 64, large}, {0.8, 128, large}}}};
  const std::vector<StockLevel> parts_msg{
      {512, {{0.1, 32, tiny}, {0.2, 64, small}, {0.4, 128, medium}}},
      {128, {{0.4, 64, large}, {0.8, 128, larger}}}};
  const std::vector<StockLevel> scene{{1024, {{0.1, 32, tiny}}},
                                      {256, {{0.2, 32, small}}},
                                      {64, {{0.4, 32, large}}},
                                      {16, {{0.8, 32, largest}}}};
  const std::vector<StockLevel> scene_msg{{1024, {{0.05, 16, {16, 16, 32}}, {0.1, 32, tiny}}},
                                          {256, {{0.1, 16, small}, {0.2, 32, medium}}},
                                          {64, {{0.2, 16, larger}, {0.4, 32, larger}}},
                                          {16, {{0.4, 16, largest}, {0.8, 32, {256, 384, 512}}}}};
  const std::vector<Widths> scene_propagation{{128, 128, 128}, {256, 128}, {256, 256}, {256, 256}};
  return {yanx27_pointnet2("pointnet2_cls_ssg", Task::kClassify, shape),
          yanx27_pointnet2("pointnet2_cls_msg", Task::kClassify, shape_msg),
          yanx27_pointnet2("pointnet2_part_seg_ssg", Task::kParts, shape,
                           {{128, 128, 128}, {256, 128}, {256, 256}}),
          yanx27_pointnet2("pointnet2_part_seg_msg", Task::kParts, parts_msg,
                           {{128, 128}, {256, 128}, {256, 256}}),
          yanx27_pointnet2("pointnet2_sem_seg", Task::kSemantic, scene, scene_propagation),
          yanx27_pointnet2("pointnet2_sem_seg_msg", Task::kSemantic, scene_msg, scene_propagation),
          erikwijmans_pointnet2("pointnet2_ops_cls_ssg", Task::kClassify,
                                {{512, {{0.2, 64, small}}}, shape[1]}),
          erikwijmans_pointnet2("pointnet2_ops_cls_msg", Task::kClassify, shape_msg),
          erikwijmans_pointnet2("pointnet2_ops_sem_seg", Task::kSemantic, scene, scene_propagation),
          erikwijmans_pointnet2("pointnet2_ops_sem_seg_msg", Task::kSemantic, scene_msg,
                                {{128, 128}, {256, 256}, {512, 512}, {512, 512}})};
}

}  // namespace

const std::vector<Pointnet2>& stock_pointnet2s() {
  static const std::vector<Pointnet2> all = list_stock_pointnet2s();
  return all;
}

}  // namespace onecu
