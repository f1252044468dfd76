// Optimisers, schedules, batches and the trainer. beat.py holds them against PyTorch itself.
#include <set>

#include "random_weights.h"
#include "runtime/classifier.h"
#include "runtime/load_network.h"
#include "support.h"
#include "training/fresh_weights.h"
#include "training/trainer.h"

namespace onecu {
namespace {

// Cloud c is long along axis c % 3, which is its label.
LabelledClouds rods(const std::vector<int64_t>& sizes, int64_t channels = 3, uint64_t seed = 0) {
  LabelledClouds data{random_clouds(sizes, channels, seed), {}};
  for (int64_t cloud = 0; cloud < data.clouds.count(); ++cloud) {
    data.labels.push_back(static_cast<int32_t>(cloud % 3));
    const Tensor points = data.clouds.slice(cloud, 1).points();
    for (int64_t i = 0; i < points.elements(); ++i) {
      if (i % channels != cloud % 3) points.data()[i] *= 0.3F;
    }
  }
  return data;
}

std::vector<int64_t> ragged_sizes(int count) {
  std::vector<int64_t> sizes(count);
  for (int i = 0; i < count; ++i) sizes[i] = 20 + 7 * i % 31;
  return sizes;
}

std::vector<float> all_values(const MemoryWeights& weights) {
  std::vector<float> values;
  for (const auto& tensor : weights.tensors) {
    values.insert(values.end(), tensor.second.values.begin(), tensor.second.values.end());
  }
  return values;
}

class Training : public DeviceTest {
 protected:
  Training() {
    recipe.epochs = 3;
    recipe.batch = 4;
    recipe.points = 16;
    recipe.dropout = 0.4F;
    recipe.augmentation.point_dropout = 0.5F;
    recipe.augmentation.jitter = 0.01F;
    options.device = device();
  }

  std::unique_ptr<Trainer> trainer() const {
    return std::make_unique<Trainer>(data, recipe, options, &initial);
  }
  std::vector<float> trained() const {
    const auto run = trainer();
    run->run();
    return all_values(run->weights());
  }

  // The points of the one batch that holds all of `set`, by cloud.
  static std::vector<std::vector<float>> drawn(const LabelledClouds& set, int64_t points,
                                               const Augmentation& augmentation,
                                               uint64_t seed = 0) {
    const int64_t count = set.clouds.count();
    LabelledClouds numbered{set.clouds, std::vector<int32_t>(count)};
    std::iota(numbered.labels.begin(), numbered.labels.end(), 0);
    TrainingSet source(numbered, count, count, device(), Residence::kAuto);
    source.draw(RandomKey(seed), 0, points, augmentation, RandomKey(seed + 1));
    std::vector<std::vector<float>> clouds(count);
    int64_t slot = 0;
    for (const int32_t cloud : source.labels().to_vector()) {
      clouds[cloud] = source.batch().slice(slot++, 1).points().to_vector();
    }
    return clouds;
  }

  static std::set<std::vector<float>> distinct_points(const std::vector<float>& xyz) {
    std::set<std::vector<float>> points;
    for (auto p = xyz.begin(); p != xyz.end(); p += 3) points.emplace(p, p + 3);
    return points;
  }

  LabelledClouds data = rods(ragged_sizes(14));
  RandomWeights initial{tiny_sizes()};
  Recipe recipe;
  TrainerOptions options;
};

ON_EVERY_DEVICE(Training);

TEST_P(Training, OptimizersFollowTheirFormulas) {
  const auto after_two_steps = [&](OptimizerKind kind) {
    Tensor value = tensor({2}, {1});
    Tensor gradient;
    ParameterList list;
    list.add("x", value, gradient);
    OptimizerOptions settings(kind);
    settings.rate = 0.1;
    settings.weight_decay = settings.momentum = 0.5;
    Optimizer optimizer(ParameterSet(list), settings);
    for (const float slope : {3.0F, -1.0F}) {
      gradient.copy_from(tensor({slope}, {1}));
      optimizer.step();
    }
    return value.to_vector()[0];
  };
  // The values are torch.optim's.
  EXPECT_NEAR(after_two_steps(OptimizerKind::kSgd), 1.4200000, 1e-6);
  EXPECT_NEAR(after_two_steps(OptimizerKind::kAdam), 1.8339300, 1e-6);
  EXPECT_NEAR(after_two_steps(OptimizerKind::kAdamW), 1.6699781, 1e-6);
}

TEST(Schedule, WarmsUpAndThenFallsByCosineOrBySteps) {
  const Schedule cosine{ScheduleKind::kCosine, 0.1};
  EXPECT_DOUBLE_EQ(cosine.factor(0, 10, 10), 0.1);
  EXPECT_NEAR(cosine.factor(50, 10, 10), 0.5, 1e-12);
  EXPECT_GT(cosine.factor(99, 10, 10), 0);
  const Schedule steps{ScheduleKind::kStep};
  EXPECT_EQ(steps.factor(0, 10, 100), 1);
  EXPECT_EQ(steps.factor(199, 10, 100), 1);
  EXPECT_DOUBLE_EQ(steps.factor(400, 10, 100), 0.49);
}

TEST(FreshWeights, AreDrawnAsPyTorchDrawsThem) {
  const MemoryWeights weights = fresh_pointnet(6, 40, RandomKey(0));
  const NetworkInfo model = inspect_network(weights);
  EXPECT_EQ(model.channels, 6);
  EXPECT_EQ(model.classes, 40);
  for (const char* name : {"fc1.weight", "fc1.bias"}) {
    const std::vector<float> values = weights.read(name).values;
    EXPECT_NEAR(*std::max_element(values.begin(), values.end()), 1 / 32.0, 1e-3);
    EXPECT_NEAR(*std::min_element(values.begin(), values.end()), -1 / 32.0, 1e-3);
  }
  EXPECT_NE(weights.read("fc1.weight").values, weights.read("feat.stn.fc1.weight").values);
  EXPECT_EQ(weights.read("bn2.weight").values, std::vector<float>(256, 1));
}

TEST_P(Training, WholeCloudsArriveUntouchedWithoutAugmentation) {
  const LabelledClouds set = rods({1, 10, 129, 300}, 5);
  const auto clouds = drawn(set, kAllPoints, {});
  for (int c = 0; c < 4; ++c) EXPECT_EQ(clouds[c], set.clouds.slice(c, 1).points().to_vector());
}

TEST_P(Training, SamplesAreDifferentPointsOfTheirOwnCloud) {
  const LabelledClouds set = rods({5, 64, 1000});
  const auto clouds = drawn(set, 64, {});
  for (int c = 0; c < 3; ++c) {
    const auto all = distinct_points(set.clouds.slice(c, 1).points().to_vector());
    const auto sample = distinct_points(clouds[c]);
    EXPECT_EQ(sample.size(), std::min<size_t>(64, all.size()));
    EXPECT_TRUE(std::includes(all.begin(), all.end(), sample.begin(), sample.end()));
  }
  EXPECT_NE(distinct_points(clouds[2]), distinct_points(drawn(set, 64, {}, 7)[2]));
}

TEST_P(Training, PointDropoutLeavesRepeatsOfTheRest) {
  Augmentation augmentation;
  augmentation.point_dropout = 0.875F;
  std::set<size_t> kept;
  for (const auto& cloud : drawn(rods(std::vector<int64_t>(60, 80)), kAllPoints, augmentation)) {
    EXPECT_EQ(cloud.size(), 240U);
    kept.insert(distinct_points(cloud).size());
  }
  EXPECT_GE(*kept.begin(), 10U);
  EXPECT_LT(*kept.begin(), 20U);
  EXPECT_GT(*kept.rbegin(), 70U);
}

TEST_P(Training, EachDistortionMovesPointsWithinItsBound) {
  // Far from the origin, two points at 1 from their centre along x, with a fourth channel.
  const std::vector<float> pair{99, 50, 50, 7, 101, 50, 50, 7};
  std::vector<float> values;
  std::vector<int64_t> offsets{0};
  for (int cloud = 0; cloud < 300; ++cloud) {
    values.insert(values.end(), pair.begin(), pair.end());
    offsets.push_back(offsets.back() + 2);
  }
  const LabelledClouds set{{Tensor::from_vector(values, {600, 4}, Device::kCpu), offsets}, {}};
  const auto expect_reach = [&](float Augmentation::*kind, float size, std::vector<float> reach) {
    Augmentation augmentation;
    augmentation.*kind = size;
    augmentation.axis = 2;
    reach.push_back(0);
    std::vector<float> most(4);
    for (const auto& cloud : drawn(set, kAllPoints, augmentation)) {
      for (int i = 0; i < 8; ++i) most[i % 4] = std::max(most[i % 4], std::abs(cloud[i] - pair[i]));
    }
    for (int c = 0; c < 4; ++c) {
      EXPECT_LE(most[c], reach[c] + 1e-4) << size;
      EXPECT_GE(most[c], reach[c] * 0.5) << size;
    }
  };
  expect_reach(&Augmentation::shift, 0.1F, {0.1F, 0.1F, 0.1F});
  expect_reach(&Augmentation::scale, 0.25F, {0.25F, 0, 0});
  expect_reach(&Augmentation::stretch, 0.2F, {0.2F, 0.2F, 0.2F});
  expect_reach(&Augmentation::rotation, 30, {0.134F, 0.5F, 0});
  expect_reach(&Augmentation::warp, 0.3F, {0.6F, 0.6F, 0.6F});
  expect_reach(&Augmentation::jitter, 0.01F, {0.05F, 0.05F, 0.05F});
}

TEST_P(Training, AnEpochTakesEachCloudOnceAndLeavesOutOthersEachTime) {
  TrainingSet set({random_clouds({3, 4, 5, 6, 7}, 3, 0), {0, 1, 2, 3, 4}}, 5, 2, device(),
                  Residence::kAuto);
  std::set<std::set<int32_t>> epochs;
  for (int epoch = 0; epoch < 40; ++epoch) {
    std::set<int32_t> seen;
    for (int index = 0; index < 2; ++index) {
      set.draw(RandomKey(epoch), index, kAllPoints, {}, RandomKey(0));
      const std::vector<int32_t> labels = set.labels().to_vector();
      EXPECT_EQ(set.batch().rows(), 6 + labels[0] + labels[1]);
      seen.insert(labels.begin(), labels.end());
    }
    EXPECT_EQ(seen.size(), 4U);
    epochs.insert(seen);
  }
  EXPECT_EQ(epochs.size(), 5U);
}

TEST_P(Training, ASmallModelLearnsOnBothPaths) {
  data = rods(ragged_sizes(96));
  recipe = {};
  recipe.epochs = 25;
  recipe.batch = 16;
  recipe.optimizer.rate = 0.01;
  for (const bool fused : {true, false}) {
    options.fused = fused;
    const auto run = trainer();
    run->test_on(rods(ragged_sizes(60), 3, 1));
    EXPECT_TRUE(run->run());
    EXPECT_LT(run->history().front().accuracy, 0.6);
    EXPECT_GT(run->history().back().test_accuracy, 0.95);
  }
}

TEST_P(Training, TheSeedAloneDecidesTheWeights) {
  const std::vector<float> first = trained();
  EXPECT_EQ(trained(), first);
  options.residence = Residence::kStream;
  EXPECT_EQ(trainer()->streams(), device() == Device::kCuda);
  EXPECT_EQ(trained(), first);
  recipe.seed = 1;
  EXPECT_NE(trained(), first);
}

TEST_P(Training, ResumingAfterAnyStepGivesTheSameWeightsAndMetrics) {
  for (const OptimizerKind kind : {OptimizerKind::kSgd, OptimizerKind::kAdamW}) {
    recipe.optimizer = recipe_optimizer(kind);
    const auto whole = trainer();
    std::vector<Checkpoint> checkpoints{whole->checkpoint()};
    whole->run([&] {
      checkpoints.push_back(whole->checkpoint());
      return true;
    });
    ASSERT_EQ(checkpoints.size(), 10U);
    for (const Checkpoint& checkpoint : checkpoints) {
      const auto resumed = trainer();
      resumed->restore(checkpoint);
      resumed->run();
      EXPECT_EQ(all_values(resumed->weights()), all_values(whole->weights()));
      for (int epoch = 0; epoch < 3; ++epoch) {
        EXPECT_EQ(resumed->history()[epoch].loss, whole->history()[epoch].loss);
        EXPECT_EQ(resumed->history()[epoch].accuracy, whole->history()[epoch].accuracy);
      }
    }
  }
}

TEST_P(Training, AWarmStepAsksTheSystemForNoMemory) {
  recipe.dense_share = 0;
  const auto run = trainer();
  run->run([&] { return run->steps_done() < 4; });
  const int64_t before = memory_stats(memory_on(device())).system_allocations;
  run->run();
  EXPECT_EQ(memory_stats(memory_on(device())).system_allocations, before);
}

TEST(Recipe, EndsOnDenserSamples) {
  Recipe recipe;
  recipe.epochs = 40;
  recipe.dense_share = 0.05;
  EXPECT_EQ(recipe.points_in(37), recipe.points);
  EXPECT_EQ(recipe.points_in(38), 4 * recipe.points);
  EXPECT_EQ(recipe.points_in(39), recipe.dense_points);
  EXPECT_EQ(recipe.augmentation_in(37).warp, recipe.augmentation.warp);
  EXPECT_EQ(recipe.augmentation_in(39).warp, 0);
  EXPECT_EQ(recipe.augmentation_in(39).rotation, recipe.augmentation.rotation);
  recipe.dense_points = kAllPoints;
  EXPECT_EQ(recipe.points_in(39), kAllPoints);
  recipe.dense_share = 0;
  EXPECT_EQ(recipe.points_in(39), recipe.points);
}

}  // namespace
}  // namespace onecu
