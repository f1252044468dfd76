// The fused training path against the plain one. beat.py compares both with autograd.
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/stored_pointnet.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/linear.h"
#include "ops/points/pruning_counter.h"
#include "ops/sum.h"
#include "ops/training/head_layer.h"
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
  Pruning pruning = Pruning::kWhereItPays;
};

struct TrainedPointNet : TrainingExecutor {
  TrainedPointNet(const Weights& weights, Device device, StepOptions options = {})
      : TrainedPointNet(load_pointnet(weights, device, kStockDropout), options) {}
  TrainedPointNet(const Graph& graph, StepOptions options)
      : TrainingExecutor(
            graph, std::make_shared<ClassifierLoss>(graph, 0, 1e-3F),
            Target::of(graph.device(), {options.precision, PointKernel::kAuto, options.pruning}),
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

TEST_P(TrainingStep, PruningChangesNoBit) {
  if (Target::of(device()).tier() != PointKernel::kWgmma) GTEST_SKIP() << "only Hopper prunes";
  const RandomWeights weights({3, {64, 128, 1024}, {32, 16}, 4, true});
  const Batch batch({20000, 1, 65, 9000, 33000}, 3, device());
  TrainedPointNet dense(weights, device(), {true, Precision::kFp16, Pruning::kNever});
  TrainedPointNet pruned(weights, device(), {true, Precision::kFp16, Pruning::kWherePossible});
  {
    PruningCounter counter;
    batch.loss_of(pruned);
    EXPECT_GT(counter.share_left_out(), 0.3);
  }
  // The later of these steps are replayed from a CUDA graph.
  for (uint64_t step = 1; step < 4; ++step) {
    EXPECT_EQ(batch.loss_of(pruned, step), batch.loss_of(dense, step));
    EXPECT_EQ(pruned.parameters().gradients().to_vector(),
              dense.parameters().gradients().to_vector());
  }
}

TEST_P(TrainingStep, APointThatIsNotFiniteShowsInTheLoss) {
  for (const bool fused : {false, true}) {
    TrainedPointNet model(RandomWeights(tiny_sizes()), device(), {fused, Precision::kFp16});
    const Batch batch({5, 70, 9}, 3, device());
    fill(batch.clouds.points().slice(40, 1), INFINITY);
    EXPECT_TRUE(std::isnan(batch.loss_of(model)));
  }
}

TEST_P(TrainingStep, HeadLayersEqualThePlainOps) {
  uint64_t seed = 0;
  const auto random = [&](const Shape& shape) {
    return uniform(shape, 1, RandomKey(++seed), device());
  };
  const auto agree = [](const Tensor& got, const Tensor& expected) {
    return close_to(got, expected.to_vector(), 1e-5);
  };
  for (const Shape& sizes :
       {Shape{5, 7, 9}, Shape{32, 1024, 512}, Shape{33, 256, 10}, Shape{64, 256, 4096},
        Shape{100, 530, 40}, Shape{128, 64, 17}, Shape{129, 20, 20}}) {
    SCOPED_TRACE(concat(sizes));
    const int64_t rows = sizes[0], in = sizes[1], out = sizes[2];
    const Tensor x = random({rows, in}), dy = random({rows, out}), addend = random({out});
    const Affine affine{random({out, in}), random({out})};
    const Tensor y = linear(x, affine), dx = linear_backward_input(dy, affine.weight);
    EXPECT_TRUE(agree(head_linear(x, affine, addend), add(y, addend)));
    EXPECT_TRUE(agree(head_backward_input(dy, affine.weight), dx));

    const BatchNormParameters norm{random({out}), random({out}), random({out}), random({out})};
    const BatchNormParameters twin{norm.weight, norm.bias, norm.running_mean.clone(),
                                   norm.running_var.clone()};
    const NormalizedBatch got = head_linear_norm_relu(x, affine, norm);
    const NormalizedBatch expected = batch_norm_training(y, twin, Activation::kRelu);
    EXPECT_TRUE(agree(got.y, expected.y));
    EXPECT_TRUE(agree(norm.running_mean, twin.running_mean));
    EXPECT_TRUE(agree(norm.running_var, twin.running_var));

    const Tensor next_weight = random({in, out}), above = random({rows, in});
    const BatchNormGradients fused{random({out}), random({out})},
        plain{random({out}), random({out})};
    EXPECT_TRUE(
        agree(head_backward_through_norm(above, next_weight, got, norm, fused),
              batch_norm_backward(got, linear_backward_input(above, next_weight), norm, plain)));
    EXPECT_TRUE(agree(fused.weight, plain.weight));
    EXPECT_TRUE(agree(fused.bias, plain.bias));
  }
}

// Wide enough for Hopper's own kernels. The second batch is too large for a CUDA graph.
TEST_P(TrainingStep, TheStockWidthsAgreeWithFp32AndRepeat) {
  if (precision_of(Target::of(device()).tier()) != Precision::kFp16)
    GTEST_SKIP() << "fp16 is for tensor cores";
  const RandomWeights weights({3, {64, 128, 1024}, {512, 256}, 4, true});
  for (const std::vector<int64_t>& sizes : {kRaggedSizes, std::vector<int64_t>(16, 17000)}) {
    const Batch batch(sizes, 3, device());
    TrainedPointNet exact(weights, device(), {true, Precision::kFp32}), half(weights, device());
    EXPECT_NEAR(batch.loss_of(half), batch.loss_of(exact), 2e-2);
    const std::vector<float> first = half.parameters().gradients().to_vector();
    EXPECT_TRUE(close_to(exact.parameters().gradients(), first, 0.2));
    for (int step = 0; step < 3; ++step) batch.loss_of(half);
    EXPECT_TRUE(half.parameters().gradients().to_vector() == first);
  }
}

// With so many clouds, one block takes all tiles of the long one. It is small enough for racecheck.
TEST_P(TrainingStep, OneLongCloudAmongManyShortOnesAgreesWithTheCpu) {
  const RandomWeights weights({3, {24, 72, 32}, {16, 8}, 4, true});
  std::vector<int64_t> sizes(67, 2);
  sizes[3] = 600;
  TrainedPointNet exact(weights, Device::kCpu, {false, Precision::kFp32}), fused(weights, device());
  EXPECT_NEAR(Batch(sizes, 3, device()).loss_of(fused),
              Batch(sizes, 3, Device::kCpu).loss_of(exact), 2e-2);
  EXPECT_TRUE(
      close_to(fused.parameters().gradients(), exact.parameters().gradients().to_vector(), 0.2));
}

TEST_P(TrainingStep, RefusesOneCloudAndEmptyOnes) {
  TrainedPointNet model(RandomWeights(tiny_sizes()), device());
  EXPECT_TRUE(fails_with("BatchNorm", [&] { Batch({50}, 3, device()).loss_of(model); }));
  EXPECT_TRUE(fails_with("has no points", [&] { Batch({50, 0}, 3, device()).loss_of(model); }));
}

ON_EVERY_DEVICE(TrainingStep);

}  // namespace
}  // namespace onecu
