#include "models/face_alignment.h"
#include "models/face_network.h"
#include "ops/binary.h"
#include "ops/images/image_frame.h"
#include "ops/losses.h"
#include "support.h"
#include "training/face_trainer.h"

namespace onecu {
namespace {

constexpr int64_t kSide = 24, kPeople = 3;

const FaceArchitecture& tiny() {
  static const FaceArchitecture architecture{
      kSide, 2, {{8, 3, 2, 0, true}, {8, 3, 1, 1, false}, {8, 3, 1, 1, true}}, {32, 16}};
  return architecture;
}

// Face i belongs to person i % kPeople: level stripes, upright stripes or none, under noise.
ByteTensor striped_faces(int64_t count, uint64_t seed) {
  ByteTensor crops({count, kSide, kSide, 3}, Device::kCpu);
  for (int64_t i = 0; i < crops.elements(); ++i) {
    const int64_t x = i / 3 % kSide, y = i / 3 / kSide % kSide, face = i / 3 / kSide / kSide;
    const int64_t stripe[kPeople] = {y / 6 % 2, x / 6 % 2, 0};
    crops.data()[i] = 40 + 110 * stripe[face % kPeople] + RandomKey(seed).bits(i) % 100;
  }
  return crops;
}

std::vector<int32_t> people_of(int64_t count) {
  std::vector<int32_t> people(count);
  for (int64_t i = 0; i < count; ++i) people[i] = i % kPeople;
  return people;
}

class FaceTrainingTest : public DeviceTest {
 protected:
  static Tensor seen_pixels(const ByteTensor& crops) {
    return reframe(to_planar(crops.to(device())), -2, {kSide - 4, kSide - 4});
  }
};

TEST_P(FaceTrainingTest, GradientsMatchFiniteDifferences) {
  TrainableFaceNet net(tiny(), kPeople, RandomKey(1), device());
  const ParameterSet parameters = ParameterSet::of(net);
  const Tensor pixels = seen_pixels(striped_faces(6, 1));
  const IndexTensor people = IndexTensor::from_vector(people_of(6), {6}, device());
  const auto forward = [&] { return net.forward(pixels, 0.25F, RandomKey(2)); };
  const TrainableFaceNet::Pass pass = forward();
  net.backward(pass, cross_entropy(pass.scores, people).gradient);
  for (const ParameterSet::Entry& entry : parameters.entries()) {
    // BatchNorm takes a dense layer's bias away again.
    if (!entry.gradient.defined() || entry.name == "fc1.bias" || entry.name == "fc2.bias") continue;
    const std::vector<float> gradient = entry.gradient.to_vector();
    const float slope =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0F));
    constexpr float kStep = 3e-4F;
    const auto loss_after = [&](float steps) {
      add_(entry.value, entry.gradient, 1, steps * kStep / slope);
      return cross_entropy(forward().scores, people).value.to_vector()[0];
    };
    const float above = loss_after(1), below = loss_after(-2);
    loss_after(1);
    EXPECT_NEAR((above - below) / (2 * kStep), slope, 0.03 * slope) << entry.name;
  }
}

TEST_P(FaceTrainingTest, TheGraphGivesTheTrainedFeatures) {
  TrainableFaceNet net(tiny(), kPeople, RandomKey(1), device());
  const ParameterSet parameters = ParameterSet::of(net);
  add_(parameters.values(), random(parameters.values().shape()), 1, 0.3F);
  net.set_momentum(1);
  // The running variance is the unbiased one, which differs by a part in the batch's size.
  const ByteTensor crops = striped_faces(1000, 1);
  const Tensor expected = net.forward(seen_pixels(crops), 0, RandomKey(0)).features;
  FaceNetwork network(net.graph(), device(), Precision::kFp32);
  EXPECT_TRUE(close_to(network.features(crops), expected.to_vector(), 2e-3));
}

TEST_P(FaceTrainingTest, LearnsToTellPeopleApart) {
  const FaceRecipe recipe{40, 8, 0, 1e-2};
  FaceTrainer trainer(striped_faces(31, 1).to(device()), people_of(31), recipe, tiny());
  const double first = trainer.run_epoch(0);
  double last = first;
  for (int64_t epoch = 1; epoch < recipe.epochs; ++epoch) last = trainer.run_epoch(epoch);
  EXPECT_LT(last, 0.6 * first);
  const Tensor features =
      FaceNetwork(trainer.finish(), device(), Precision::kFp32).features(striped_faces(12, 2));
  const auto likeness = [&](int64_t a, int64_t b) {
    return feature_similarity(features.slice(a, 1).data(), features.slice(b, 1).data(), 16);
  };
  for (int64_t i = 0; i < 9; ++i) {
    EXPECT_GT(likeness(i, i + kPeople), std::max(likeness(i, i + 1), likeness(i, i + 2))) << i;
  }
}

ON_EVERY_DEVICE(FaceTrainingTest);

}  // namespace
}  // namespace onecu
