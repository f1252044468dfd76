// The MLP's training step against the formulas, worked in float64.
#include "graph/plan_text.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/training/fused_mlp.h"
#include "ops/training/take_rows.h"
#include "runtime/regressor.h"
#include "support.h"
#include "training/fresh_weights.h"
#include "training/mlp_training.h"

namespace onecu {
namespace {

MemoryWeights fresh_mlp(const MlpWidths& widths) {
  FreshWeights weights(RandomKey(7));
  for (size_t layer = 0; layer + 1 < widths.size(); ++layer) {
    weights.add_linear(mlp_layer_name(layer), widths[layer], widths[layer + 1]);
  }
  return std::move(static_cast<MemoryWeights&>(weights));
}

struct MlpOptions {
  OptimizerOptions optimizer{OptimizerKind::kAdam};
  MlpDropout dropout;
  MlpMath math = MlpMath::kFp32;
  float loss_scale = 0.25F;
};

struct Samples {
  Tensor inputs, targets;
  IndexTensor rows;
  int64_t first_row = 0;
};

// An MLP's graph, with the two parts of a trainer that take its steps.
struct SteppedMlp {
  SteppedMlp(const Weights& weights, const MlpWidths& widths, Device device,
             const MlpOptions& options)
      : setup(mlp_training(mlp(Scope(weights), widths, options.dropout, device),
                           {options.optimizer, options.loss_scale, options.math}, nullptr, 1)),
        executor(setup.graph, setup.criterion, setup.target, setup.rules),
        optimizer(executor.parameters(), setup.optimizer) {}

  TrainingBatch batch_of(const Samples& samples) const {
    TrainingBatch batch =
        share_of_rows(samples.inputs, samples.targets, samples.rows, RandomKey(optimizer.steps()));
    batch.inputs.first_sample = samples.first_row;
    return batch;
  }
  StepResult compute_gradients(const Samples& samples) {
    const TrainingBatch batch = batch_of(samples);
    return executor.compute_gradients(batch.inputs, batch.targets, batch.noise);
  }
  void step(const Samples& samples) { take_step(executor, optimizer, batch_of(samples)); }
  bool fuses(const Samples& samples) const {
    const TrainingBatch batch = batch_of(samples);
    return executor.fuses_update(batch.inputs, batch.targets);
  }
  const ParameterSet& parameters() const { return executor.parameters(); }

  TrainingSetup setup;
  TrainingExecutor executor;
  Optimizer optimizer;
};

class MlpTest : public DeviceTest {
 protected:
  Samples random_batch(const MlpWidths& widths, int64_t rows) {
    return {random({rows, widths.front()}), random({rows, widths.back()}), {}};
  }
};

TEST_P(MlpTest, GradientsMatchFiniteDifferences) {
  const MlpWidths widths{3, 5, 4, 2};
  SteppedMlp trainer(fresh_mlp(widths), widths, device(), {});
  const Samples batch = random_batch(widths, 6);
  trainer.compute_gradients(batch);
  const Tensor& values = trainer.parameters().values();
  const std::vector<float> start = values.to_vector();
  std::vector<double> slopes;
  constexpr float kNudge = 1e-3F;
  for (size_t i = 0; i < start.size(); ++i) {
    const auto loss_at = [&](float value) {
      fill(values.slice(static_cast<int64_t>(i), 1), value);
      return 0.25 * Regressor(trainer.setup.graph).squared_error(batch.inputs, batch.targets);
    };
    slopes.push_back((loss_at(start[i] + kNudge) - loss_at(start[i] - kNudge)) / (2 * kNudge));
    loss_at(start[i]);
  }
  EXPECT_TRUE(close_to(trainer.parameters().gradients(), slopes, 2e-3));
}

TEST_P(MlpTest, DampedMomentumFollowsItsFormula) {
  const MlpWidths widths{4, 8, 4};
  const double rate = 0.5, momentum = 0.7, cost = 0.1;
  MlpOptions training;
  training.optimizer = damped_momentum(rate, momentum, cost);
  SteppedMlp trainer(fresh_mlp(widths), widths, device(), training);
  const auto& entries = trainer.parameters().entries();
  std::vector<std::vector<double>> changes(entries.size(), std::vector<double>(32));
  for (int step = 0; step < 3; ++step) {
    const Samples batch = random_batch(widths, 5);
    trainer.compute_gradients(batch);
    std::vector<std::vector<float>> expected;
    for (size_t e = 0; e < entries.size(); ++e) {
      expected.push_back(entries[e].value.to_vector());
      const std::vector<float> gradient = entries[e].gradient.to_vector();
      const double decay = entries[e].value.rank() == 2 ? cost : 0;
      for (size_t i = 0; i < gradient.size(); ++i) {
        double& change = changes[e][i];
        change = momentum * change - (1 - momentum) * rate * (gradient[i] + decay * expected[e][i]);
        expected[e][i] += static_cast<float>(change);
      }
    }
    trainer.step(batch);
    for (size_t e = 0; e < entries.size(); ++e) {
      EXPECT_TRUE(close_to(entries[e].value, expected[e], 1e-5)) << entries[e].name;
    }
  }
}

TEST_P(MlpTest, PartsOfABatchAddUpToTheWholeEvenWithDropout) {
  const MlpWidths widths{7, 33, 9, 3};
  MlpOptions training;
  training.dropout = {0.2F, 0.4F};
  SteppedMlp trainer(fresh_mlp(widths), widths, device(), training);
  Samples batch = random_batch(widths, 9);
  const auto order = IndexTensor::from_vector({8, 1, 1, 4, 0, 6, 3}, {7}, device());
  const Tensor total = zeros(trainer.parameters().gradients().shape(), device());
  for (const auto& part : {std::make_pair(0, 4), std::make_pair(4, 3), std::make_pair(7, 0)}) {
    batch.rows = order.slice(part.first, part.second);
    batch.first_row = part.first;
    trainer.compute_gradients(batch);
    add_(total, trainer.parameters().gradients());
  }
  trainer.compute_gradients({take_rows(batch.inputs, order), take_rows(batch.targets, order), {}});
  EXPECT_TRUE(close_to(total, trainer.parameters().gradients().to_vector(), 1e-5));
}

TEST_P(MlpTest, DropoutKeepsSizesInTrainingAndScalesInInference) {
  MemoryWeights weights;
  weights.tensors["fc1.weight"].values = weights.tensors["fc2.weight"].values = {1};
  weights.tensors["fc1.bias"].values = {0};
  weights.tensors["fc2.bias"].values = {1};
  MlpOptions options;
  options.dropout = {0.25F, 0.5F};
  options.math = MlpMath::kPlain;
  SteppedMlp trainer(weights, {1, 1, 1}, device(), options);
  const Regressor model(trainer.setup.graph);
  const Tensor x = ones({4000, 1}, device());
  const std::vector<float> y = trainer.compute_gradients({x, x, {}}).prediction.to_vector();
  const auto kept = std::count(y.begin(), y.end(), 2.0F);
  EXPECT_EQ(kept + std::count(y.begin(), y.end(), 1.0F), 4000);
  EXPECT_NEAR(static_cast<double>(kept) / 4000, 0.375, 0.03);
  EXPECT_TRUE(close_to(model.predict(x), std::vector<float>(4000, 1.375F), 0));
}

TEST_P(MlpTest, RefusesWhatDoesNotFit) {
  const MlpWidths widths{3, 5, 2};
  SteppedMlp trainer(fresh_mlp(widths), widths, device(), {});
  EXPECT_TRUE(fails_with("an input of [1, 3], not [1, 4]", [&] {
    trainer.step(random_batch({4, 2}, 1));
  }));
  EXPECT_TRUE(fails_with("do not suit outputs [1, 2]", [&] {
    trainer.step(random_batch({3, 1}, 1));
  }));
  EXPECT_TRUE(fails_with("two widths", [&] { mlp(Scope(), {3}, {}, device()); }));
  EXPECT_TRUE(fails_with("below 1", [&] { mlp(Scope(), widths, {1, 0}, device()); }));
}

ON_EVERY_DEVICE(MlpTest);

TEST(MlpPlan, TheWholeStepIsOneKernelFromAmpereOn) {
  const auto plan = [](const MlpWidths& widths, int capability, MlpMath math) {
    return Plan(mlp(Scope(), widths, {0.1F, 0.2F}, Device::kCpu), {"y"}, Mode::kTraining,
                Target::of_capability(capability), mlp_training_rules(math));
  };
  const MlpWidths widths{23, 64, 64, 1};
  for (const int capability : {80, 89, 90}) {
    EXPECT_EQ(to_text(plan(widths, capability, MlpMath::kTf32)).find("step 1: mlp_step, tf32\n"),
              0U);
    EXPECT_EQ(plan(widths, capability, MlpMath::kFp32).steps.size(), 1U);
    EXPECT_EQ(plan(widths, capability, MlpMath::kPlain).steps[1].kernel, "linear with a ReLU");
  }
  for (const Plan& plain : {plan(widths, 70, MlpMath::kFp32),
                            plan(MlpWidths(kMostFusedLayers + 2, 4), 90, MlpMath::kFp32)}) {
    EXPECT_NE(to_text(plain).find("note: mlp_step needs sm_80 or later, and at most 16 layers"),
              std::string::npos);
  }
}

struct FusedCase {
  const char* name;
  MlpWidths widths;
  int64_t rows;

  friend std::ostream& operator<<(std::ostream& out, const FusedCase& c) { return out << c.name; }
};

// Unlike the plain step's sums, tf32's fall on the other side of a ReLU now and then, which changes
// a whole term of a gradient. Biases far from zero, of both signs, keep every sum clear of it.
MemoryWeights decided_mlp(const MlpWidths& widths) {
  MemoryWeights weights = fresh_mlp(widths);
  for (size_t layer = 0; layer + 2 < widths.size(); ++layer) {
    for (float& weight : weights.tensors[mlp_layer_name(layer) + ".weight"].values) weight /= 4;
    int place = 0;
    for (float& bias : weights.tensors[mlp_layer_name(layer) + ".bias"].values) {
      bias += place++ % 3 == 2 ? -2 : 2;
    }
  }
  return weights;
}

class FusedMlpTest : public testing::TestWithParam<FusedCase> {
 protected:
  void SetUp() override {
    if (!gpu_info().usable) GTEST_SKIP() << gpu_info().why_unusable;
    if (gpu_info().code_capability < 80) GTEST_SKIP() << "this card and build have no tf32";
  }

  struct CaseMlp : SteppedMlp {
    CaseMlp(MlpMath math, const OptimizerOptions& optimizer)
        : SteppedMlp(decided_mlp(GetParam().widths), GetParam().widths, Device::kCuda,
                     {optimizer, {0.1F, 0.2F}, math, 1 / static_cast<float>(GetParam().rows)}) {}
  };

  // Odd steps pick their rows.
  static Samples batch(uint64_t step) {
    const RandomKey key(step);
    const int64_t rows = GetParam().rows;
    Samples batch{uniform({rows, GetParam().widths.front()}, 1, key.fork(0), Device::kCuda),
                  uniform({rows, GetParam().widths.back()}, 1, key.fork(1), Device::kCuda),
                  {},
                  5};
    // Away from the predictions, or a lone row's error could be all rounding.
    add_(batch.targets, full({1}, 4, Device::kCuda));
    std::vector<int32_t> picked(rows);
    for (int64_t i = 0; i < rows; ++i) picked[i] = static_cast<int32_t>(key.shuffled(i, rows));
    if (step % 2 == 1) batch.rows = IndexTensor::from_vector(picked, {rows}, Device::kCuda);
    return batch;
  }
};

TEST_P(FusedMlpTest, GradientsMatchThePlainStep) {
  const OptimizerOptions adam(OptimizerKind::kAdam);
  CaseMlp plain(MlpMath::kPlain, adam);
  plain.compute_gradients(batch(1));
  for (const MlpMath math : {MlpMath::kFp32, MlpMath::kTf32}) {
    CaseMlp fused(math, adam);
    ASSERT_TRUE(fused.fuses(batch(1)));
    for (const auto& entry : fused.parameters().entries()) fill(entry.gradient, NAN);
    fused.compute_gradients(batch(1));
    for (size_t i = 0; i < plain.parameters().entries().size(); ++i) {
      const auto& entry = fused.parameters().entries()[i];
      EXPECT_TRUE(close_to(entry.gradient, plain.parameters().entries()[i].gradient.to_vector(),
                           math == MlpMath::kFp32 ? 1e-5 : 3e-3))
          << entry.name;
    }
  }
}

TEST_P(FusedMlpTest, AStepIsItsGradientsAndThenAnUpdate) {
  OptimizerOptions adam(OptimizerKind::kAdamW);
  adam.rate = 1e-5;
  adam.epsilon = 1e-3;  // Or rounding would decide the direction where a gradient is near zero.
  adam.weight_decay = 100;
  for (const OptimizerOptions& optimizer : {adam, damped_momentum(1e-4, 0.5, 10)}) {
    for (const MlpMath math : {MlpMath::kFp32, MlpMath::kTf32}) {
      CaseMlp whole(math, optimizer), again(math, optimizer), parts(math, optimizer);
      const Tensor start = whole.parameters().values().clone();
      for (uint64_t step = 0; step < 3; ++step) {
        const Samples samples = batch(step);
        whole.step(samples);
        again.step(samples);
        parts.compute_gradients(samples);
        parts.optimizer.step();
      }
      const Tensor& values = whole.parameters().values();
      EXPECT_TRUE(
          close_to(sub(values, start), sub(parts.parameters().values(), start).to_vector(), 1e-3));
      EXPECT_TRUE(values.to_vector() == again.parameters().values().to_vector());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, FusedMlpTest,
                         testing::Values(FusedCase{"small_one_of_each", {1, 1}, 1},
                                         FusedCase{"small_odd", {5, 33, 7, 3}, 17},
                                         FusedCase{"small_past_a_block", {36, 300, 260, 129}, 45},
                                         FusedCase{"small_necks", {500, 9, 290, 32, 500, 1}, 33},
                                         FusedCase{"small_deep",
                                                   MlpWidths(kMostFusedLayers + 1, 12), 16},
                                         FusedCase{"bikeshare", {23, 256, 256, 256, 1}, 1024},
                                         FusedCase{"small_wide_odd", {771, 131, 66, 2}, 129},
                                         FusedCase{"small_wide_single", {1000, 5}, 1},
                                         FusedCase{"wide_odd", {1027, 1061, 5}, 77},
                                         FusedCase{"wide_long", {40, 800, 36}, 5000},
                                         FusedCase{"wide_long_and_large", {900, 900, 36}, 700},
                                         FusedCase{"speech", {1548, 2048, 2048, 2048, 129}, 128}),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace onecu
