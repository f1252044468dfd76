// Graphs that search their clouds: their rules, their pieces and their gradients.
#include "graph/draw_parameters.h"
#include "graph/executor.h"
#include "graph/nodes/binary.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/search.h"
#include "graph/nodes/softmax.h"
#include "graph/plan_text.h"
#include "graph/rules/inference_rules.h"
#include "graph/training_executor.h"
#include "models/presets/presets.h"
#include "ops/binary.h"
#include "support.h"
#include "training/classifier_loss.h"

namespace onecu {
namespace {

Graph small_part_model(Device device) {
  const PresetSettings settings{{"centres", "24,6"}, {"neighbours", "4,5"}, {"radii", "0.7,1.2"}};
  const MemoryWeights weights =
      new_preset_weights("pointnet2_part_seg_ssg", 5, 7, settings, RandomKey(1));
  return load_preset(weights, device).graph;
}

Inputs with_categories(const Clouds& clouds, Device device) {
  return {clouds, {uniform({clouds.count(), 16}, 1, RandomKey(2), device)}};
}

std::vector<float> plain_logp(const Clouds& clouds) {
  const Plan plan(small_part_model(Device::kCpu), {"logp"}, Mode::kInference,
                  Target::of(Device::kCpu), {});
  return Executor(plan).run(with_categories(clouds, Device::kCpu))[0].to_vector();
}

class SearchGraphTest : public EngineTest {
 protected:
  static Plan plan_of(const Graph& graph) {
    return {graph,
            {"logp"},
            Mode::kInference,
            engine().target(),
            engine().fused() ? point_inference_rules() : Rules()};
  }
};

TEST_P(SearchGraphTest, AgreesWithThePlainOpsOnRaggedCloudsOfAnySize) {
  const Clouds clouds = random_clouds({1, 2, 31, 200, 7}, 5, 3);
  const Executor executor(plan_of(small_part_model(engine().device)));
  EXPECT_TRUE(close_to(executor.run(with_categories(clouds, engine().device))[0],
                       plain_logp(clouds), engine().tolerance()));
}

TEST_P(SearchGraphTest, ANaNCoordinateSpoilsItsWholeCloudAndNoOther) {
  const Executor executor(plan_of(small_part_model(engine().device)));
  for (const float bad : {NAN, INFINITY}) {
    for (const int64_t point : {0, 59}) {
      const Clouds clouds = random_clouds({40, 60, 40}, 5, 4);
      clouds.points().data()[5 * (40 + point) + 1] = bad;
      const std::vector<float> logp =
          executor.run(with_categories(clouds, engine().device))[0].to_vector();
      for (int64_t row = 0; row < clouds.rows(); ++row)
        ASSERT_EQ(is_nan(logp[7 * row]), clouds.owner_of_row(row) == 1) << row << ", " << bad;
    }
  }
}

ON_ENGINES(SearchGraphTest, all_engines());

TEST(SearchPlanTest, OnlyTheFirstLevelSamplesAndWideLayersComeBeforeTheirGather) {
  const std::string text = to_text(Plan(small_part_model(Device::kCpu), {"logp"}, Mode::kInference,
                                        Target::of(Device::kCpu), point_inference_rules()));
  EXPECT_EQ(text.find("plain farthest_points"), text.rfind("plain farthest_points"));
  for (const char* step : {"the earlier picks", "linear, then gather", "linear, then interpolate"})
    EXPECT_NE(text.find(step), std::string::npos) << step << " is not in\n" << text;
}

TEST(SearchPlanTest, ALargeBatchRunsInPiecesOfWholeClouds) {
  Graph graph(Device::kCpu);
  const Value xyz = graph.points(3);
  const Value centres = gather(xyz, farthest_points(xyz, 2));
  // Each point's indices and gathered rows take 16 MiB, so the CPU's budget holds 15 points.
  const Value wide = gather(xyz, nearest_neighbours(xyz, xyz, 1 << 20));
  graph.add_output("centres", centres);
  graph.add_output("maxima", group_max(wide, 1 << 20));
  const Clouds clouds = random_clouds({9, 3, 8}, 3, 5);
  const auto executor_of = [&](const std::vector<std::string>& outputs) {
    return Executor(Plan(graph, outputs, Mode::kInference, Target::of(Device::kCpu), {}));
  };
  std::vector<int64_t> firsts;
  executor_of({"maxima"})
      .for_each_piece_of_output(
          clouds, [&](const Clouds& /*piece*/, int64_t first) { firsts.push_back(first); });
  EXPECT_EQ(firsts, (std::vector<int64_t>{0, 2}));

  const std::vector<Tensor> both = executor_of({"maxima", "centres"}).run(clouds);
  EXPECT_EQ(both[1].to_vector(), executor_of({"centres"}).run(clouds)[0].to_vector());
  const std::vector<float> last = clouds.slice(2, 1).points().to_vector();
  float largest = -1;
  for (size_t i = 0; i < last.size(); i += 3) largest = std::max(largest, last[i]);
  EXPECT_EQ(both[0].data()[3 * 12], largest);
}

class SearchGradientTest : public DeviceTest {};

// Every node with a backward pass lies between a parameter and the loss.
TEST_P(SearchGradientTest, GradientsAreTheSlopesOfTheLoss) {
  Graph graph(device());
  const Scope net;
  const Value xyz = graph.points(3), picks = farthest_points(xyz, 6), centres = gather(xyz, picks);
  const Value features = linear(net["a"], xyz, 8), own = gather(features, picks);
  const Value ball = ball_query(xyz, centres, 1.0, 4);
  const Value pairs = gather_offsets(features, ball, own) * repeat_rows(own, 4);
  const Value hidden = pointwise(linear(net["b"], pairs, 8), PointwiseFunction::kTanh, 0, 0);
  const Value coarse = group_max(hidden, 4) * group_sum(hidden, 4);
  const Value weights = softmax(linear(net["c"], xyz, 3));
  const Value fine = interpolate(coarse, nearest_neighbours(centres, xyz, 3), weights);
  graph.add_output("logp", log_softmax(linear(net["d"], cloud_max(fine), 3)));
  draw_parameters(graph, RandomKey(6));

  TrainingExecutor executor(graph, std::make_shared<ClassifierLoss>(graph, 0), Target::of(device()),
                            {});
  const Clouds clouds = random_clouds({20, 3, 11}, 3, 7).to(device());
  const Targets targets{IndexTensor::from_vector({0, 2, 1}, {3}, device()), {}};
  const auto loss = [&] {
    return executor.compute_gradients(clouds, targets, RandomKey(2)).loss.to_vector()[0];
  };
  constexpr float kStep = 2e-3F;
  for (const ParameterSet::Entry& entry : executor.parameters().entries()) {
    loss();
    const Tensor direction = entry.gradient.clone();
    const std::vector<float> gradient = direction.to_vector();
    const float slope =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0F));
    add_(entry.value, direction, 1, kStep / slope);
    const float above = loss();
    add_(entry.value, direction, 1, -2 * kStep / slope);
    EXPECT_NEAR((above - loss()) / (2 * kStep), slope, 0.03 * slope) << entry.name;
    add_(entry.value, direction, 1, kStep / slope);
  }
}

ON_EVERY_DEVICE(SearchGradientTest);

}  // namespace
}  // namespace onecu
