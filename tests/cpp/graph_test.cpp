// Graphs that are no PointNet, on every engine. tests/python compares their gradients with PyTorch.
#include "graph/draw_parameters.h"
#include "graph/executor.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/transform.h"
#include "graph/rules/inference_rules.h"
#include "graph/rules/training_rules.h"
#include "models/residual_point_mlp.h"
#include "ops/reductions.h"
#include "support.h"
#include "training/classifier_loss.h"
#include "training/cloud_training.h"

namespace onecu {
namespace {

Graph drawn_residual_mlp(Device device, int64_t width = 24) {
  Graph graph = residual_point_mlp(Scope(), width, 3, device);
  draw_parameters(graph, RandomKey(1));
  return graph;
}

// Seeded chains of dense blocks, sums and transforms, pooled by a maximum, a mean or both.
Graph random_graph(uint64_t seed, Device device) {
  uint64_t draws = 0;
  const auto pick = [&](int count) {
    return static_cast<int>(RandomKey(seed).bits(draws++) % count);
  };
  const auto block = [&](Value x, int64_t width) {
    const Scope own = Scope().numbered("block", x.graph->size());
    x = linear(own["fc"], x, width);
    if (pick(4) > 0) x = batch_norm(own["bn"], x);
    return pick(4) > 0 ? relu(x) : x;
  };
  const int64_t widths[] = {5, 16, 64, 72, 130};
  Graph graph(device);
  Value x = graph.points(3 + pick(2));
  for (int layers = 1 + pick(4); layers > 0; --layers) {
    if (pick(4) == 0) x = transform(x, add_identity(block(cloud_max(block(x, 16)), 9), 3));
    x = block(x, widths[pick(5)]);
    if (pick(4) == 0) x = x + block(x, x.width());
  }
  graph.add_output("per_point", x);
  Value pooled = pick(3) > 0 ? cloud_max(x) : cloud_mean(x);
  if (pick(3) == 0) pooled = cat(pooled, cloud_mean(x));
  pooled = dropout(Scope()["dropout"], block(pooled, 64), 0.25F);
  graph.add_output("logp", log_softmax(linear(Scope()["scores"], pooled, 3)));
  draw_parameters(graph, RandomKey(seed));
  return graph;
}

Executor plain_on_cpu(const Graph& graph, const std::vector<std::string>& outputs) {
  return Executor(Plan(graph, outputs, Mode::kInference, Target::of(Device::kCpu), {}));
}

class Graphs : public EngineTest {
 protected:
  static Executor executor_of(const Graph& graph, const std::vector<std::string>& outputs) {
    const Rules rules = engine().fused() ? point_inference_rules() : Rules();
    return Executor(Plan(graph, outputs, Mode::kInference, engine().target(), rules));
  }
};

TEST_P(Graphs, RulesKeepTheMeaningOfRandomGraphs) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Graph graph = random_graph(seed, engine().device);
    const Clouds clouds = random_clouds({1, 129, 70}, graph.channels(), seed);
    const std::vector<Tensor> expected =
        plain_on_cpu(random_graph(seed, Device::kCpu), {"logp", "per_point"}).run(clouds);
    EXPECT_TRUE(close_to(executor_of(graph, {"logp"}).run(clouds)[0], expected[0].to_vector(),
                         engine().tolerance()))
        << seed;
    const std::vector<Tensor> both = executor_of(graph, {"per_point", "logp"}).run(clouds);
    EXPECT_EQ(both[0].shape(), expected[1].shape());
    EXPECT_TRUE(close_to(both[0], expected[1].to_vector(), engine().tolerance())) << seed;
    EXPECT_TRUE(close_to(both[1], expected[0].to_vector(), engine().tolerance())) << seed;
  }
}

// A recorder makes the executor take the batch whole.
TEST_P(Graphs, PiecesGiveWhatTheWholeBatchGives) {
  Graph graph(engine().device);
  const Value x = relu(linear(Scope()["fc"], graph.points(3), 4096));
  graph.add_output("per_point", linear(Scope()["narrow"], x, 2));
  const Value maxima = cloud_max(x), means = cloud_mean(x);
  graph.add_output("pooled", cat(maxima, means));
  draw_parameters(graph, RandomKey(0));
  const Executor executor = executor_of(graph, {"pooled", "per_point"});
  const Clouds clouds =
      random_clouds({3, engine().device == Device::kCpu ? 1100 : 13000, 40}, 3, 1);
  const std::vector<Tensor> pieces = executor.run(clouds);
  const std::vector<Tensor> whole =
      executor.run(clouds, Recorder([](const std::string&, const Tensor&) {}));
  EXPECT_TRUE(close_to(pieces[0], whole[0].to_vector(), 1e-6));
  EXPECT_EQ(pieces[1].to_vector(), whole[1].to_vector());
}

TEST_P(Graphs, ACoordinateThatIsNotFiniteSpoilsOnlyItsOwnCloud) {
  const Clouds clouds = random_clouds({5, 9, 4}, 3, 1);
  clouds.slice(1, 1).points().data()[4] = -INFINITY;
  const std::vector<float> logp =
      executor_of(drawn_residual_mlp(engine().device), {"logp"}).run(clouds)[0].to_vector();
  for (size_t i = 0; i < logp.size(); ++i) EXPECT_EQ(std::isnan(logp[i]), i / 3 == 1) << i;
}

TEST_P(Graphs, AnEmptyCloudHasNoMean) {
  const Executor executor = executor_of(drawn_residual_mlp(engine().device), {"logp"});
  EXPECT_TRUE(fails_with("cloud 0 has no points", [&] {
    executor.run(random_clouds({0, 5}, 3, 1));
  }));
}

ON_ENGINES(Graphs, all_engines());

using GraphTraining = DeviceTest;

TEST_P(GraphTraining, RulesKeepTheGradientsOfRandomGraphs) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const auto gradients = [&](const Rules& rules, Precision precision) {
      const Graph graph = random_graph(seed, device());
      TrainingExecutor executor(graph, std::make_shared<ClassifierLoss>(graph, 0),
                                Target::of(device(), {precision}), rules);
      const Clouds clouds =
          random_clouds({1, 2, 3, 5, 9, 17, 4, 70, 6, 2, 8, 3}, graph.channels(), seed)
              .to(device());
      const auto labels =
          IndexTensor::from_vector({0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}, {12}, device());
      executor.compute_gradients(clouds, {labels, {}}, RandomKey(seed));
      return executor.parameters().gradients().clone();
    };
    const std::vector<float> plain = gradients({}, Precision::kFp32).to_vector();
    EXPECT_TRUE(close_to(gradients(point_training_rules(), Precision::kFp32), plain, 1e-4)) << seed;
    // Rounding to fp16 flips some ReLUs and maxima, so those gradients agree in direction only.
    EXPECT_TRUE(close_to(gradients(point_training_rules(), Precision::kFp16), plain, 0.2)) << seed;
  }
}

// Class c is a box that is flat along axis c.
LabelledClouds flat_boxes(int32_t count, uint64_t seed) {
  LabelledClouds data{random_clouds(std::vector<int64_t>(count, 30), 3, seed), {}};
  for (int32_t cloud = 0; cloud < count; ++cloud) {
    data.labels.push_back(cloud % 3);
    for (int point = 0; point < 30; ++point)
      data.clouds.points().data()[(cloud * 30 + point) * 3 + cloud % 3] *= 0.3F;
  }
  return data;
}

TEST_P(GraphTraining, TheResidualMlpLearnsAndResumes) {
  Recipe recipe;
  recipe.epochs = 12;
  recipe.batch = 16;
  const auto trainer_of = [&] {
    return std::make_unique<GraphTrainer>(
        cloud_training(drawn_residual_mlp(device()), flat_boxes(96, 1), recipe,
                       Target::of(device()), point_training_rules()));
  };
  const auto whole = trainer_of(), stopped = trainer_of(), resumed = trainer_of();
  EXPECT_TRUE(whole->run());
  EXPECT_FALSE(stopped->run([&] { return stopped->steps_done() < 20; }));
  resumed->restore(stopped->checkpoint());
  EXPECT_TRUE(resumed->run());
  const MemoryWeights weights = whole->weights();
  for (const auto& tensor : resumed->weights().tensors)
    EXPECT_EQ(tensor.second.values, weights.read(tensor.first).values) << tensor.first;

  const LabelledClouds unseen = flat_boxes(90, 2);
  const Graph loaded = residual_point_mlp(Scope(weights), 24, 3, Device::kCpu);
  const std::vector<int32_t> guesses =
      argmax(plain_on_cpu(loaded, {"logp"}).run(unseen.clouds)[0], 1).to_vector();
  EXPECT_GE(std::inner_product(guesses.begin(), guesses.end(), unseen.labels.begin(), 0,
                               std::plus<>(), std::equal_to<>()),
            86);
}

// Its backward pass hands on the gradient that it is given, in whatever form.
struct AddOneOp : Op {
  const char* kind() const override { return "add_one"; }
  Differentiable forward_training(const TrainingCall& call) const override {
    return {add(call[0], ones({1}, call[0].device())),
            [](const Operand& dy) -> Gradients { return {dy}; }};
  }
};

TEST_P(GraphTraining, AnOpBetweenFusedStepsGetsAPlainGradient) {
  const auto gradients = [&](const Rules& rules) {
    const Scope net;
    Graph graph(device());
    Value x = relu(batch_norm(net["bn1"], linear(net["fc1"], graph.points(3), 8)));
    x = Graph::apply(std::make_shared<AddOneOp>(), {x});
    x = relu(batch_norm(net["bn2"], linear(net["fc2"], x, 8)));
    graph.add_output("logp", log_softmax(linear(net["fc3"], cloud_max(x), 3)));
    draw_parameters(graph, RandomKey(0));
    TrainingExecutor executor(graph, std::make_shared<ClassifierLoss>(graph, 0),
                              Target::of(device(), {Precision::kFp32}), rules);
    executor.compute_gradients(random_clouds({9, 20}, 3, 1).to(device()),
                               {IndexTensor::from_vector({0, 1}, {2}, device()), {}}, RandomKey(0));
    return executor.parameters().gradients().clone();
  };
  EXPECT_TRUE(close_to(gradients(point_training_rules()), gradients({}).to_vector(), 1e-4));
}

TEST_P(GraphTraining, SetupsThatWouldLearnNothingAreRefused) {
  const auto trainer_of = [&](const Graph& graph) {
    return std::make_unique<GraphTrainer>(
        cloud_training(graph, flat_boxes(6, 1), Recipe(), Target::of(device()), {}));
  };
  EXPECT_TRUE(fails_with("call draw_parameters",
                         [&] { trainer_of(residual_point_mlp(Scope(), 8, 3, device())); }));
  const Graph shared = drawn_residual_mlp(device());
  const auto first = trainer_of(shared), second = trainer_of(shared);
  EXPECT_TRUE(fails_with("a later trainer has taken", [&] { first->run(); }));
  for (const bool has_softmax : {false, true}) {
    Graph graph(device());
    const Value scores = linear(Scope()["fc"], cloud_max(graph.points(3)), 3);
    linear(Scope()["aux"], scores, 2);
    graph.add_output("logp", has_softmax ? log_softmax(scores) : scores);
    draw_parameters(graph, RandomKey(0));
    EXPECT_TRUE(fails_with(has_softmax ? "does not depend on the layer aux" : "apply log_softmax",
                           [&] { trainer_of(graph); }));
  }
}

ON_EVERY_DEVICE(GraphTraining);

TEST(GraphWriting, MistakesAreNamed) {
  Graph graph(Device::kCpu), other(Device::kCpu);
  const Value points = graph.points(3), x = linear(Scope()["fc"], points, 8);
  EXPECT_TRUE(fails_with("rows of [8] do not match rows of [3]", [&] { x + points; }));
  EXPECT_TRUE(fails_with("one input is per point", [&] { cat(x, cloud_max(x)); }));
  EXPECT_TRUE(
      fails_with("cloud_max: takes a value for each point", [&] { cloud_max(cloud_max(x)); }));
  EXPECT_TRUE(fails_with("two layers named fc", [&] { linear(Scope()["fc"], x, 8); }));
  EXPECT_TRUE(fails_with("fc2: a new layer needs a width", [&] { linear(Scope()["fc2"], x); }));
  EXPECT_TRUE(fails_with("two graphs", [&] { points + other.points(3); }));
  graph.add_output("y", x);
  EXPECT_TRUE(fails_with("needs 3 channels, data has 4",
                         [&] { plain_on_cpu(graph, {"y"}).run(random_clouds({2}, 4, 1)); }));
}

}  // namespace
}  // namespace onecu
