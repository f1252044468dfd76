// The layer_chain rule against the plain ops. beat.py compares it with autograd.
#include "graph/draw_parameters.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/cloud_mean.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/frozen_batch_norm.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/search.h"
#include "graph/plan_text.h"
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/presets/presets.h"
#include "ops/batch_norm_training.h"
#include "ops/fill.h"
#include "ops/unary.h"
#include "support.h"
#include "training/objective.h"

namespace onecu {
namespace {

enum class ChainShape {
  kPoints,
  kGroups,
  kInterpolated,
  kWithGlobal,
  kDropout,
  kWithoutLastNorm,
  kFrozenNorms
};

struct LayerChainCase {
  const char* name;
  ChainShape shape;
  std::vector<int64_t> sizes;   // Of the clouds.
  std::vector<int64_t> widths;  // Of the features before the chain, and then of its layers.
  int64_t group_size = 0;

  friend std::ostream& operator<<(std::ostream& out, const LayerChainCase& c) {
    return out << c.name;
  }
};

const LayerChainCase kChainCases[] = {
    {"three_rows", ChainShape::kPoints, {1, 2}, {5, 7}},
    {"one_past_a_tile", ChainShape::kPoints, {100, 29}, {3, 32, 64, 20}},
    {"streamed_weights", ChainShape::kPoints, {300, 1, 77}, {130, 196, 259, 65}},
    {"many_tiles_a_block", ChainShape::kPoints, {30000, 20001}, {16, 64, 128, 192}},
    {"narrow_layers", ChainShape::kPoints, {700, 333}, {16, 250, 100, 128, 60}},
    {"three_slabs", ChainShape::kPoints, {700, 333}, {40, 70, 190}},
    {"more_layers_than_a_chain",
     ChainShape::kPoints,
     {900, 700},
     {32, 33, 34, 35, 36, 37, 38, 39, 40, 41}},
    {"groups_of_5", ChainShape::kGroups, {40, 9, 33}, {6, 16, 24}, 5},
    {"groups_of_8", ChainShape::kGroups, {40, 1, 33}, {6, 16, 24}, 8},
    {"groups_of_32", ChainShape::kGroups, {90, 200, 33}, {64, 64, 130}, 32},
    {"groups_of_64", ChainShape::kGroups, {90, 200, 33}, {70, 48}, 64},
    {"groups_of_128", ChainShape::kGroups, {300, 200}, {16, 32, 200}, 128},
    {"groups_after_two_slabs", ChainShape::kGroups, {90, 200, 33}, {8, 128, 256}, 16},
    {"groups_after_a_wide_layer", ChainShape::kGroups, {90, 200, 33}, {8, 200, 300}, 32},
    {"interpolated", ChainShape::kInterpolated, {150, 2, 61}, {72, 40, 24}},
    {"global_by_cloud", ChainShape::kWithGlobal, {150, 2, 61}, {40, 72, 24}},
    {"global_by_row", ChainShape::kWithGlobal, {15, 2, 61, 8, 30}, {4, 72, 24}},
    {"dropout", ChainShape::kDropout, {150, 61}, {12, 40, 22}},
    {"without_last_norm", ChainShape::kWithoutLastNorm, {150, 61}, {12, 40, 13}},
    {"frozen_norms", ChainShape::kFrozenNorms, {150, 61}, {12, 40, 70, 13}},
};

Value frozen_norm(Value x) {
  const auto drawn = [&](uint64_t seed) {
    return uniform({x.width()}, 1, RandomKey(seed), x.device());
  };
  const BatchNormParameters norm{drawn(1), drawn(2), drawn(3), exp(drawn(4))};
  return Graph::apply(std::make_shared<FrozenBatchNormOp>(norm), {x});
}

// The chain's input has a parameter before it, and so needs a gradient.
Graph chain_graph(const LayerChainCase& c, Activation activation, Device device) {
  Graph graph(device);
  const Scope net;
  const Value xyz = graph.points(3), features = linear(net["lift"], xyz, c.widths[0]);
  const Value bent = pointwise(features, PointwiseFunction::kTanh, 0, 0);
  Value x = cat(bent, xyz);
  const Value centres = gather(xyz, farthest_points(xyz, 11));
  if (c.shape == ChainShape::kPoints) {
    x = bent;
  } else if (c.shape == ChainShape::kGroups) {
    const Value ball = ball_query(xyz, centres, 0.9, c.group_size);
    x = cat(gather_offsets(xyz, ball, centres), gather(bent, ball));
  } else if (c.shape == ChainShape::kInterpolated) {
    const Value nearest = nearest_neighbours(centres, xyz, 3);
    const Value weights = interpolation_weights(neighbour_distances(centres, xyz, nearest),
                                                InterpolationWeight::kYanx27);
    x = cat(x, interpolate(gather(features, farthest_points(xyz, 11)), nearest, weights));
  } else if (c.shape == ChainShape::kWithGlobal) {
    x = cat(expand(cloud_mean(bent), xyz), x);
  }
  for (size_t i = 1; i < c.widths.size(); ++i) {
    x = linear(net.numbered("fc", i), x, c.widths[i]);
    if (c.shape == ChainShape::kWithoutLastNorm && i + 1 == c.widths.size()) break;
    x = c.shape == ChainShape::kFrozenNorms && i != 2 ? frozen_norm(x)
                                                      : batch_norm(net.numbered("bn", i), x);
    if (activation == Activation::kRelu) x = relu(x);
    if (c.shape == ChainShape::kDropout) x = dropout(net.numbered("dropout", i), x, 0.3F);
  }
  if (c.shape == ChainShape::kGroups) x = group_max(x, c.group_size);
  if (c.shape == ChainShape::kDropout) x = linear(net["last"], x, 13);
  graph.add_output("prediction", x);
  draw_parameters(graph, RandomKey(1));
  ParameterList list;
  graph.list_parameters(list);
  uint64_t seed = 0;
  for (const ParameterList::Item& item : list.items) {
    if (item.name.find("bn") != 0 || item.gradient == nullptr) continue;
    // Scales of both signs, and shifts. A scale near zero would leave its ReLU stuck on one side.
    std::vector<float> values =
        uniform(item.value->shape(), 0.5F, RandomKey(++seed), device).to_vector();
    for (float& value : values) {
      if (item.name.find(".weight") != std::string::npos) value += value < 0 ? -0.7F : 0.7F;
    }
    item.value->copy_from(Tensor::from_vector(values, item.value->shape(), device));
  }
  return graph;
}

struct ChainStep : TrainingExecutor {
  ChainStep(const Graph& graph, const Rules& rules)
      : TrainingExecutor(graph, criterion_for(graph, {LossKind::kMeanSquaredError, {}, {}}, {}),
                         Target::of(graph.device()), rules) {}

  StepResult run(const Clouds& clouds, uint64_t noise = 3) {
    const ValueType& type = plan().graph[plan().outputs[0]].type;
    const Shape shape = type.shape(type.rows.count(clouds.rows(), clouds.count()));
    if (!targets.defined()) targets = uniform(shape, 1, RandomKey(2), clouds.device());
    return compute_gradients(clouds, {{}, targets}, RandomKey(noise));
  }

  Tensor targets;
};

class LayerChainTest : public testing::TestWithParam<LayerChainCase> {
 protected:
  void SetUp() override {
    if (!gpu_info().code_has_wgmma) GTEST_SKIP() << "this card and build have no wgmma";
  }

  static Clouds clouds() { return random_clouds(GetParam().sizes, 3, 4).to(Device::kCuda); }
  static Graph graph(Activation activation) {
    return chain_graph(GetParam(), activation, Device::kCuda);
  }

  static void expect_plain_results(Activation activation, double gradient_tolerance) {
    ChainStep plain(graph(activation), {}), fused(graph(activation), {layer_chain_rule});
    ASSERT_EQ(fused.plan().precision(), Precision::kFp16) << to_text(fused.plan());
    const Clouds batch = clouds();
    EXPECT_TRUE(
        close_to(fused.run(batch).prediction, plain.run(batch).prediction.to_vector(), 5e-3));
    const ParameterSet &got = fused.parameters(), &expected = plain.parameters();
    EXPECT_TRUE(close_to(got.statistics(), expected.statistics().to_vector(), 1e-4));
    EXPECT_TRUE(close_to(got.gradients(), expected.gradients().to_vector(), gradient_tolerance));
    for (size_t i = 0; i < got.entries().size(); ++i) {
      const ParameterSet::Entry& entry = got.entries()[i];
      // A bias's gradient may be all cancellation, and so may any other in a batch of three rows.
      if (entry.name.find(".weight") == std::string::npos || batch.rows() == 3 ||
          (activation == Activation::kNone && entry.name.find("bn") == 0))
        continue;
      EXPECT_TRUE(close_to(entry.gradient, expected.entries()[i].gradient.to_vector(),
                           2 * gradient_tolerance))
          << entry.name;
    }
  }
};

// Rounding flips a few ReLUs and maxima, and each flip changes the gradient by far more than the
// rounding did. Without them, the bound can be tight.
TEST_P(LayerChainTest, AgreesWithThePlainOps) {
  expect_plain_results(Activation::kNone, GetParam().shape == ChainShape::kGroups ? 3e-2 : 3e-3);
  expect_plain_results(Activation::kRelu, 5e-2);
}

TEST_P(LayerChainTest, AReplayedStepGivesTheBitsOfAFreshOne) {
  ChainStep replayed(graph(Activation::kRelu), {layer_chain_rule});
  ChainStep fresh(graph(Activation::kRelu), {layer_chain_rule});
  const Clouds batch = clouds();
  for (uint64_t noise = 0; noise <= 3; ++noise) replayed.run(batch, noise);
  fresh.run(batch);
  EXPECT_EQ(replayed.parameters().gradients().to_vector(),
            fresh.parameters().gradients().to_vector());
}

TEST_P(LayerChainTest, APointThatIsNotFiniteShowsInTheLoss) {
  ChainStep step(graph(Activation::kRelu), {layer_chain_rule});
  const Clouds batch = clouds();
  fill(batch.points().slice(0, 1), NAN);
  EXPECT_TRUE(std::isnan(step.run(batch).loss.to_vector()[0]));
}

INSTANTIATE_TEST_SUITE_P(Cases, LayerChainTest, testing::ValuesIn(kChainCases),
                         [](const auto& row) { return row.param.name; });

TEST(LayerChainPlan, OnHopperItCoversEveryLayerOfAPointnet2WithABatchNorm) {
  for (const char* name : {"pointnet2_sem_seg", "pointnet2_part_seg_msg"}) {
    const Graph graph =
        load_preset(new_preset_weights(name, 6, 5, {}, RandomKey(1)), Device::kCpu).graph;
    const auto text_on = [&](int capability, Precision precision) {
      return to_text(Plan(graph, {"logp"}, Mode::kTraining,
                          Target::of_capability(capability, {precision}), point_training_rules()));
    };
    const std::string text = text_on(90, Precision::kFp16);
    for (const char* plain :
         {"batch_norm", "plain group_max", "plain interpolate", "plain dropout"})
      EXPECT_EQ(text.find(plain), std::string::npos) << plain << " is in\n" << text;
    EXPECT_EQ(text_on(90, Precision::kFp32).find("layer_chain"), std::string::npos);
    EXPECT_EQ(text_on(80, Precision::kFp16).find("layer_chain"), std::string::npos);
  }
}

TEST(LayerChainPlan, OnHopperNoLayerOrTransformOfPointNetsSegmenterIsLeftInFp32) {
  const Graph graph =
      load_preset(new_preset_weights("pointnet_sem_seg", 9, 5, {}, RandomKey(1)), Device::kCpu)
          .graph;
  const Plan plan(graph, {"logp"}, Mode::kTraining, Target::of_capability(90),
                  point_training_rules());
  for (const Step& step : plan.steps) {
    if (!graph[step.output()].type.per_point() || step.output() == plan.outputs[0]) continue;
    EXPECT_EQ(step.precision, Precision::kFp16) << step_name(graph, step);
  }
}

using LongBatchNorm = DeviceTest;

TEST_P(LongBatchNorm, ManyRowsGiveTheCpusResults) {
  const auto results = [](Device device) {
    const auto drawn = [&](const Shape& shape, uint64_t seed) {
      return uniform(shape, 1, RandomKey(seed), device);
    };
    const Shape channels{19}, shape{2561, 19};
    const BatchNormParameters norm{drawn(channels, 1), drawn(channels, 2), zeros(channels, device),
                                   ones(channels, device)};
    const BatchNormGradients gradients{zeros(channels, device), zeros(channels, device)};
    const NormalizedBatch batch = batch_norm_training(drawn(shape, 3), norm, Activation::kNone);
    const Tensor dx = batch_norm_backward(batch, drawn(shape, 4), norm, gradients);
    return std::vector<Tensor>{batch.y,          dx,
                               gradients.weight, norm.running_var,
                               sum(batch.x, 0),  sum(batch.x.flatten(), 0)};
  };
  const std::vector<Tensor> got = results(device()), expected = results(Device::kCpu);
  for (size_t i = 0; i < got.size(); ++i)
    EXPECT_TRUE(close_to(got[i], expected[i].to_vector(), 1e-6)) << i;
}

ON_EVERY_DEVICE(LongBatchNorm);

}  // namespace
}  // namespace onecu
