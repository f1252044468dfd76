// Whole models on every engine. tests/python compares them with PyTorch.
#include "runtime/classifier.h"

#include "core/thread_pool.h"
#include "ops/points/pruning_counter.h"
#include "ops/sample.h"
#include "ops/unary.h"
#include "random_weights.h"
#include "runtime/load_network.h"
#include "runtime/use_samples.h"
#include "support.h"

namespace onecu {
namespace {

class Classify : public EngineTest {
 protected:
  static Classifier load(const Weights& weights, int64_t max_batch = 0) {
    const Rules rules = engine().fused() ? point_inference_rules() : Rules();
    return Classifier(load_network(weights, engine().target(), rules), max_batch);
  }

  static std::vector<float> plain(const Weights& weights, const Clouds& clouds) {
    return load_network(weights, Target::of(Device::kCpu), {})->forward(clouds).to_vector();
  }

  // One cloud of `rows` points that go through those of `source` in steps of `step`.
  static Clouds cycled(const Clouds& source, int64_t rows, int64_t step) {
    const Tensor points({rows, 3}, Device::kCpu);
    const int64_t count = source.rows();
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(source.points().data() + row * step % count * 3, 3, points.data() + row * 3);
    }
    return {points, {0, rows}};
  }

  [[noreturn]] static void check_huge_clouds_and_exit(Classifier classifier) {
    const Clouds seed = random_clouds({2048}, 3, 1);
    for (const int64_t rows : {2048, 30001, 10000000}) {
      // The last point is far out, so that losing the last piece would show.
      const Clouds huge = cycled(seed, rows, 1);
      const Clouds same = cycled(seed, std::min<int64_t>(rows, 2049), 1);
      huge.points().data()[3 * rows - 1] = same.points().data()[3 * same.rows() - 1] = 3;
      if (rows > 2048)
        std::copy_n(huge.points().data() + 3 * rows - 3, 2, same.points().data() + 6144);
      EXPECT_EQ(classifier.predict(huge).to_vector(), classifier.predict(same).to_vector());
    }
    const size_t peak = memory_stats(Memory::kCuda).peak_reserved_bytes;
    EXPECT_LE(peak, size_t{1} << 30);
    std::fprintf(stderr, "the peak is %zu bytes\n", peak);
    std::_Exit(HasFailure() ? 1 : 0);
  }

  const RandomWeights tiny_{tiny_sizes()};
};

TEST_P(Classify, AnyWidthsChannelsAndClasses) {
  for (const ModelSizes& sizes : {ModelSizes{}, ModelSizes{4, {24, 100, 1000}, {100, 24}, 4, true},
                                  ModelSizes{6, {64, 128, 128}, {256, 128}, 40, false},
                                  ModelSizes{3, {72, 200, 330}, {64, 24}, 7, true}}) {
    const RandomWeights weights(sizes);
    const Clouds clouds = random_clouds({1, 129, 300}, sizes.channels, 1);
    const Tensor logp = load(weights).predict(clouds);
    EXPECT_EQ(logp.shape(), (Shape{3, sizes.classes}));
    EXPECT_TRUE(close_to(logp, plain(weights, clouds), engine().tolerance()));
  }
}

TEST_P(Classify, EachCloudEqualsItsResultAlone) {
  Classifier classifier = load(tiny_);
  std::vector<int64_t> sizes{1, 10, 11, 129, 27050};
  for (uint64_t turn = 0; turn < 3; ++turn) {
    std::rotate(sizes.begin(), sizes.begin() + 2, sizes.end());
    const Clouds clouds = random_clouds(sizes, 3, turn);
    const Tensor together = classifier.predict(clouds);
    for (int64_t c = 0; c < clouds.count(); ++c) {
      EXPECT_EQ(together.slice(c, 1).to_vector(),
                classifier.predict(clouds.slice(c, 1)).to_vector());
    }
  }
}

// Few clouds have their heads in one kernel, and more in one of two kinds of product.
TEST_P(Classify, HeadsGiveTheSameBitsInBatchesOfAnySize) {
  if (!engine().half()) GTEST_SKIP() << "the fp32 engines have one kind of head";
  for (const ModelSizes& sizes :
       {ModelSizes{}, ModelSizes{6, {64, 128, 192}, {1088, 64}, 1031, true},
        ModelSizes{3, {64, 100, 320}, {192, 100}, 7, true}}) {
    Classifier classifier = load(RandomWeights(sizes));
    const Clouds clouds = random_clouds(std::vector<int64_t>(901, 3), sizes.channels, 1);
    const Tensor together = classifier.predict(clouds);
    for (const int64_t count : {1, 2, 8, 9, 70}) {
      EXPECT_EQ(classifier.predict(clouds.slice(901 - count, count)).to_vector(),
                together.slice(901 - count, count).to_vector())
          << count;
    }
  }
}

TEST_P(Classify, BatchSizeAndWhereThePointsLieChangeNothing) {
  std::vector<int64_t> sizes(60);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 20 == 3 ? 100000 : 1 + i * 37 % 400;
  const Clouds clouds = random_clouds(sizes, 3, 1);
  const std::vector<float> expected = load(tiny_).predict(clouds.to(engine().device)).to_vector();
  const Tensor pinned(clouds.points().shape(), staging_for(engine().device));
  pinned.copy_from(clouds.points());
  for (const int64_t batch : {1, 7, 1000}) {
    EXPECT_EQ(load(tiny_, batch).predict(clouds.with_points(pinned)).to_vector(), expected);
  }
}

TEST_P(Classify, OrderAndRepeatsChangeNothingAndPaddingNeverLeaks) {
  const Clouds cloud = random_clouds({101}, 3, 1);
  for (int64_t i = 0; i < 303; ++i) cloud.points().data()[i] = 1.5F + cloud.points().data()[i] / 2;
  Classifier classifier = load(tiny_);
  const Tensor logp = classifier.predict(cloud);
  EXPECT_TRUE(close_to(logp, plain(tiny_, cloud), engine().tolerance()));
  EXPECT_EQ(classifier.predict(cycled(cloud, 101, 37)).to_vector(), logp.to_vector());
  EXPECT_EQ(classifier.predict(cycled(cloud, 768, 5)).to_vector(), logp.to_vector());
}

// The peak is the whole process's, so this runs in a new one, where no other test has raised it.
TEST_P(Classify, HugeCloudsRunInBoundedMemory) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(check_huge_clouds_and_exit(load(tiny_)), testing::ExitedWithCode(0), "the peak is");
}

// Pruning changes no bit, so only a count of the work shows that it happens.
TEST_P(Classify, LargeCloudsArePrunedByDefault) {
  if (!engine().half()) GTEST_SKIP() << "Pruned.MostOfTheWorkIsLeftOut covers the CPU";
  const Clouds spheres = random_clouds(std::vector<int64_t>(24, 30000), 3, 1);
  for (float* p = spheres.points().data(); p != spheres.points().data() + 3 * spheres.rows();
       p += 3) {
    const float length = std::hypot(std::hypot(p[0], p[1]), p[2]);
    for (int axis = 0; axis < 3; ++axis) p[axis] /= length;
  }
  const auto share_left_out = [&](Pruning pruning) {
    const Target target = Target::of(Device::kCuda, {Precision::kFp16, engine().kernel, pruning});
    const auto network = load_network(RandomWeights(ModelSizes()), target);
    PruningCounter counter;
    network->forward(spheres.to(Device::kCuda));
    return counter.share_left_out();
  };
  EXPECT_GT(share_left_out(KernelOptions().pruning), 0.5);
  EXPECT_EQ(share_left_out(Pruning::kNever), 0);
}

TEST_P(Classify, SamplesAreThoseOfTheHostAndHideNoFault) {
  const Clouds clouds = random_clouds({700, 5, 64, 3000, 65}, 3, 1);
  Classifier sampling = load(tiny_, 2);
  use_samples(sampling, 64, 9);
  EXPECT_EQ(sampling.predict(clouds).to_vector(),
            load(tiny_).predict(sample_points(clouds, 64, 9)).to_vector());
  for (const int64_t row : {0, 1234, 2999}) {
    float& value = clouds.slice(3, 1).points().data()[3 * row + 1];
    const float before = std::exchange(value, INFINITY);
    EXPECT_TRUE(fails_with("cloud 3 has a NaN or infinite", [&] { sampling.predict(clouds); }));
    value = before;
  }
}

TEST_P(Classify, AWarmLoopAllocatesNothing) {
  Classifier classifier = load(tiny_, 2);
  const Clouds clouds = random_clouds({40, 7, 33, 1, 20}, 3, 1).to(engine().device);
  const auto allocations = [] {
    return memory_stats(Memory::kCuda).system_allocations +
           memory_stats(Memory::kPinned).system_allocations;
  };
  classifier.warm_up(clouds);
  const int64_t before = allocations();
  classifier.predict(clouds);
  const int64_t host_before = memory_stats(Memory::kHost).system_allocations;
  for (int i = 0; i < 20; ++i) classifier.predict(clouds);
  EXPECT_EQ(allocations(), before);
  // A CPU thread takes its scratch when it first gets a task, which may be in any round.
  EXPECT_LE(memory_stats(Memory::kHost).system_allocations - host_before, 4 * (thread_count() - 1));
}

TEST_P(Classify, FaultyCloudsAreNamed) {
  Classifier classifier = load(tiny_);
  for (const float fault : {NAN, INFINITY, -INFINITY}) {
    const Clouds clouds = random_clouds({5, 200, 3}, 3, 1);
    clouds.slice(1, 1).points().data()[599] = fault;
    EXPECT_TRUE(fails_with("cloud 1 has a NaN or infinite", [&] { classifier.predict(clouds); }));
    EXPECT_TRUE(fails_with("cloud 1 has a NaN", [&] { require_finite_points(clouds); }));
  }
  EXPECT_TRUE(fails_with("cloud 2 has no points", [&] {
    classifier.predict(random_clouds({5, 1, 0}, 3, 1));
  }));
  EXPECT_TRUE(fails_with("model needs 3 channels, data has 6",
                         [&] { classifier.predict(random_clouds({5}, 6, 1)); }));
  EXPECT_EQ(classifier.predict(random_clouds({}, 3, 1)).shape(), (Shape{0, 4}));
}

TEST_P(Classify, FarCoordinatesGiveTheAnswerOrTheRemedy) {
  const Clouds cloud = random_clouds({300}, 3, 1);
  scale_(cloud.points(), 1e5F);
  if (engine().half()) {
    EXPECT_TRUE(fails_with("use --precision fp32", [&] { load(tiny_).predict(cloud); }));
  } else {
    EXPECT_TRUE(close_to(load(tiny_).predict(cloud), plain(tiny_, cloud), 1e-5));
  }
}

ON_ENGINES(Classify, all_engines());

TEST(LoadWeights, BlamesTheTensorThatIsMissingOrCutShort) {
  const RandomWeights whole(tiny_sizes());
  for (const auto& entry : whole.tensors) {
    const std::string& name = entry.first;
    MemoryWeights weights = whole;
    const size_t count = entry.second.values.size();
    weights.tensors[name].values.resize(count * 2 / 3);
    const auto load = [&] { load_pointnet(weights, Device::kCpu); };
    if (name == "fc3.bias") {
      EXPECT_TRUE(fails_with("the 2 values of fc3.bias", load));
    } else {
      EXPECT_TRUE(
          fails_with(concat(name, " has ", count * 2 / 3, " values, expected ", count), load));
    }
    weights.tensors.erase(name);
    EXPECT_TRUE(fails_with(name + " is missing", load));
  }
}

}  // namespace
}  // namespace onecu
