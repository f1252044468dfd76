// What the trainers hand to other ranks, and when. tests/python/test_parallel.py runs real ones.
#include "core/ranks.h"

#include <map>

#include "ops/unary.h"
#include "support.h"
#include "training/bp_training.h"
#include "training/trainer.h"

namespace onecu {
namespace {

// The first of two ranks whose values are always equal. It notes what each sum was started with.
class MirroredRanks : public Ranks {
 public:
  MirroredRanks() : Ranks(0, 2) {}

  void start_sum(int slot, const Tensor& values) override {
    Sum& sum = sums[slot];
    sum.values = values;
    if (slot < 0) return;
    if (!sum.at_start.defined()) sum.at_start = Tensor(values.shape(), values.device());
    sum.at_start.copy_from_async(values);
  }

  void finish_sum(int slot) override {
    const Sum& sum = sums.at(slot);
    if (slot >= 0) {
      EXPECT_TRUE(sum.at_start.to_vector() == sum.values.to_vector()) << "slot " << slot;
    }
    scale_(sum.values, 2);
  }

  // The sizes of the gradient's parts, which must adjoin.
  std::vector<int64_t> parts() const {
    std::vector<int64_t> sizes;
    for (int slot = 0; sums.count(slot) != 0; ++slot) {
      const Tensor& part = sums.at(slot).values;
      if (slot > 0) {
        EXPECT_EQ(part.data() + part.elements(), sums.at(slot - 1).values.data());
      }
      sizes.push_back(part.elements());
    }
    return sizes;
  }

 private:
  struct Sum {
    Tensor values;
    Tensor at_start;
  };
  std::map<int, Sum> sums;
};

class Sharing : public DeviceTest {};
ON_EVERY_DEVICE(Sharing);

TEST_P(Sharing, PointNetsPartsAreCompleteWhenTheirSumsStart) {
  for (const bool fused : {false, true}) {
    MirroredRanks ranks;
    Recipe recipe;
    recipe.epochs = 4;  // The later steps are replayed.
    recipe.batch = 8;
    recipe.points = 16;
    TrainerOptions options;
    options.device = device();
    options.fused = fused;
    options.ranks = &ranks;
    const Clouds clouds = random_clouds(std::vector<int64_t>(8, 16), 3, 1);
    Trainer trainer({clouds, {0, 1, 2, 0, 1, 2, 0, 1}}, recipe, options);
    EXPECT_TRUE(trainer.run());
    EXPECT_EQ(trainer.steps_done(), 4);
    const std::vector<int64_t> parts = ranks.parts();
    ASSERT_EQ(parts.size(), 5U);
    const int64_t hidden = std::accumulate(parts.begin(), parts.end() - 1, int64_t{0});
    EXPECT_LT(parts.back(), hidden / 3);  // What no backward work hides.
  }
}

TEST_P(Sharing, AnMlpsLayersAreCompleteWhenTheirSumsStart) {
  MirroredRanks ranks;
  const auto layer = [&](int64_t in, int64_t out) {
    return BpLayer{random({in * out}).to_vector(), random({out}).to_vector()};
  };
  BpTraining training;
  training.bunch_size = 6;
  training.rate = 0.01;
  const TrainingSetup setup =
      bp_training({layer(8, 12), layer(12, 4)}, device(), training, nullptr, ranks);
  TrainingExecutor executor(setup.graph, setup.criterion, setup.target, setup.rules, ranks);
  Optimizer optimizer(executor.parameters(), setup.optimizer);
  // In the last step, this rank's share is empty.
  for (const int64_t rows : {6, 6, 6, 0}) {
    take_step(executor, optimizer,
              share_of_rows(random({rows, 8}), random({rows, 4}), {}, RandomKey(0), ranks));
  }
  EXPECT_EQ(optimizer.steps(), 4);
  EXPECT_EQ(ranks.parts(), (std::vector<int64_t>{13 * 4, 9 * 12}));
}

}  // namespace
}  // namespace onecu
