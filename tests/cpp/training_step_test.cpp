// The fused training path against the plain one. beat.py compares both with autograd.
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/stored_pointnet.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/sum.h"
#include "random_weights.h"
#include "support.h"
#include "training/classifier_loss.h"

namespace onecu {
namespace {

struct Batch {
  Batch(const std::vector<int64_t>& sizes, int64_t channels, Device device, uint64_t seed = 1) {
    // Each cloud is stretched in its own way, or the heads' BatchNorms would see only noise.
    const Clouds host = random_clouds(sizes, channels, seed);
    std::vector<int32_t> classes;
    for (int64_t c = 0; c < host.count(); ++c) {
      const Tensor points = host.slice(c, 1).points();
      points.copy_from(mul(points, uniform({channels}, 1, RandomKey(seed).fork(c), Device::kCpu)));
      classes.push_back(static_cast<int32_t>(c % 4));
    }
    clouds = host.to(device);
    labels = IndexTensor::from_vector(classes, {host.count()}, device);
  }

  float loss_of(TrainingExecutor& model, uint64_t step = 0) const {
    return model.compute_gradients(clouds, {labels, {}}, RandomKey(step)).loss.to_vector()[0];
  }

  Clouds clouds;
  IndexTensor labels;
};

struct StepOptions {
  bool fused = true;
  Precision precision = Precision::kFp16;
};

struct TrainedPointNet : TrainingExecutor {
  TrainedPointNet(const Weights& weights, Device device, StepOptions options = {})
      : TrainedPointNet(load_pointnet(weights, device, kStockDropout), options) {}
  TrainedPointNet(const Graph& graph, StepOptions options)
      : TrainingExecutor(graph, std::make_shared<ClassifierLoss>(graph, 0, 1e-3F),
                         Target::of(graph.device(), {options.precision}),
                         options.fused ? point_training_rules() : Rules()) {}
};

const std::vector<int64_t> kRaggedSizes{1, 17, 64, 65, 300, 129, 40, 1100, 33, 250, 16, 90};

using TrainingStep = DeviceTest;

TEST_P(TrainingStep, TheGradientIsTheSlopeOfTheLoss) {
  TrainedPointNet model(RandomWeights(tiny_sizes()), device(), {false, Precision::kFp32});
  const Batch batch(kRaggedSizes, 3, device());
  batch.loss_of(model);
  const Tensor gradient = model.parameters().gradients().clone();
  const float length_squared = sum(mul(gradient, gradient)).to_vector()[0];
  const float step = 2e-3F / length_squared;
  add_(model.parameters().values(), gradient, 1, step);
  const float above = batch.loss_of(model);
  add_(model.parameters().values(), gradient, 1, -2 * step);
  EXPECT_NEAR(above - batch.loss_of(model), 4e-3, 2e-4);
}

TEST_P(TrainingStep, FusedInFp32EqualsPlain) {
  for (const ModelSizes& sizes : {tiny_sizes(), ModelSizes{6, {24, 140, 50}, {20, 12}, 5, false}}) {
    const RandomWeights weights(sizes);
    const Batch batch(kRaggedSizes, sizes.channels, device());
    TrainedPointNet plain(weights, device(), {false, Precision::kFp32});
    TrainedPointNet fused(weights, device(), {true, Precision::kFp32});
    EXPECT_NEAR(batch.loss_of(fused), batch.loss_of(plain), 1e-5);
    const ParameterSet &got = fused.parameters(), &expected = plain.parameters();
    EXPECT_TRUE(close_to(got.gradients(), expected.gradients().to_vector(), 1e-4));
    EXPECT_TRUE(close_to(got.statistics(), expected.statistics().to_vector(), 1e-5));
  }
}

// A hidden layer that is too wide keeps only itself, and the steps that its gradient reaches first,
// in fp32. Rounding flips some ReLUs and maxima, so the gradients agree in direction only.
TEST_P(TrainingStep, Fp16AndFp32StepsMix) {
  if (precision_of(Target::of(device()).tier()) != Precision::kFp16)
    GTEST_SKIP() << "fp16 is for tensor cores";
  RandomWeights weights({3, {8, 16, 24}, {16, 8}, 4, true});
  const RandomWeights wide({3, {8, 140, 24}, {16, 8}, 4, true});
  for (const auto& tensor : wide.tensors) {
    if (tensor.first.find("feat.conv") == 0 || tensor.first.find("feat.bn") == 0)
      weights.tensors[tensor.first] = tensor.second;
  }
  const Batch batch(kRaggedSizes, 3, device());
  TrainedPointNet plain(weights, device(), {false, Precision::kFp32}), mixed(weights, device());
  EXPECT_EQ(mixed.plan().precision(), Precision::kFp16);
  EXPECT_NEAR(batch.loss_of(mixed), batch.loss_of(plain), 2e-2);
  EXPECT_TRUE(
      close_to(mixed.parameters().gradients(), plain.parameters().gradients().to_vector(), 0.2));
}

TEST_P(TrainingStep, RepeatsBitForBitAndThenAllocatesNothing) {
  const RandomWeights weights(tiny_sizes());
  const Batch batch(kRaggedSizes, 3, device());
  TrainedPointNet replayed(weights, device());
  for (uint64_t step = 0; step < 3; ++step) batch.loss_of(replayed, step);
  const int64_t allocations = memory_stats(Memory::kCuda).system_allocations;
  batch.clouds.points().copy_from(Batch(kRaggedSizes, 3, Device::kCpu, 2).clouds.points());
  const float loss = batch.loss_of(replayed, 7);
  EXPECT_EQ(memory_stats(Memory::kCuda).system_allocations, allocations);

  TrainedPointNet fresh(weights, device());
  EXPECT_EQ(batch.loss_of(fresh, 7), loss);
  EXPECT_EQ(fresh.parameters().gradients().to_vector(),
            replayed.parameters().gradients().to_vector());
}

TEST_P(TrainingStep, APointThatIsNotFiniteShowsInTheLoss) {
  for (const bool fused : {false, true}) {
    TrainedPointNet model(RandomWeights(tiny_sizes()), device(), {fused, Precision::kFp16});
    const Batch batch({5, 70, 9}, 3, device());
    fill(batch.clouds.points().slice(40, 1), INFINITY);
    EXPECT_TRUE(std::isnan(batch.loss_of(model)));
  }
}

TEST_P(TrainingStep, RefusesOneCloudAndEmptyOnes) {
  TrainedPointNet model(RandomWeights(tiny_sizes()), device());
  EXPECT_TRUE(fails_with("BatchNorm", [&] { Batch({50}, 3, device()).loss_of(model); }));
  EXPECT_TRUE(fails_with("has no points", [&] { Batch({50, 0}, 3, device()).loss_of(model); }));
}

ON_EVERY_DEVICE(TrainingStep);

}  // namespace
}  // namespace onecu
