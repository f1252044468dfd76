#include "training/face_training.h"

#include "convert/from_seeta.h"
#include "convert/to_seeta.h"
#include "graph/draw_parameters.h"
#include "graph/rules/image_rules.h"
#include "graph_gradients.h"
#include "models/face_alignment.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/images/image_frame.h"
#include "runtime/image_network.h"
#include "support.h"
#include "training/update_batch_norm.h"

namespace onecu {
namespace {

constexpr int64_t kSide = 24, kPeople = 3;

FaceArchitecture tiny() {
  return {kSide, 2, {{8, 3, 2, 0, true}, {8, 3, 1, 1, false}, {8, 3, 1, 1, true}}, {32, 16}};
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
  static Graph drawn_net(const FaceArchitecture& architecture) {
    Graph graph = viplfacenet(Scope(), architecture, kPeople, device());
    draw_parameters(graph, RandomKey(1));
    return graph;
  }

  // The batches have 7 or 8 faces.
  static FaceTraining training_for(int64_t epochs, uint64_t faces_seed = 1) {
    return {striped_faces(31, faces_seed), people_of(31), {epochs, 8, 0, 1e-2, tiny()}, device()};
  }

  // As a model file would give them.
  static Tensor exported_features(const Graph& graph, const ByteTensor& crops) {
    return ImageNetwork(from_seeta(to_seeta(graph), device()), "features", Precision::kFp32, "")
        .forward(crops);
  }
};

TEST_P(FaceTrainingTest, GradientsMatchFiniteDifferences) {
  expect_slopes_of_gradients(drawn_net(tiny()), image_training_rules(),
                             to_planar(striped_faces(6, 1).to(device())), people_of(6),
                             {"fc1.bias", "fc2.bias"});
}

// Makes a graph's "features" the prediction, with a loss that is flat.
struct NoLoss : Criterion {
  std::vector<std::string> outputs() const override { return {"features", "logp"}; }
  LossGradients evaluate(const std::vector<Tensor>& outputs,
                         const Targets& /*targets*/) const override {
    const auto flat = [](const Tensor& output) { return zeros(output.shape(), output.device()); };
    return {{}, {flat(outputs[0]), flat(outputs[1])}};
  }
};

TEST_P(FaceTrainingTest, TheExportedModelGivesTheTrainedFeatures) {
  FaceArchitecture architecture = tiny();
  architecture.dropout = 0;
  const Graph graph = drawn_net(architecture);
  TrainingExecutor executor(graph, std::make_shared<NoLoss>(), Target::of(device()), {});
  const Tensor& values = executor.parameters().values();
  add_(values, random(values.shape()), 1, 0.3F);
  // The running variance is the unbiased one, which differs by a part in the batch's size.
  const ByteTensor crops = striped_faces(1000, 1);
  const Tensor pixels = to_planar(crops.to(device()));
  const Tensor expected = executor.compute_gradients(pixels, {}, RandomKey(0)).prediction;
  update_batch_norm(graph, "features", 1, [&](int64_t /*number*/) { return Inputs(pixels); });
  EXPECT_TRUE(close_to(exported_features(graph, crops), expected.to_vector(), 2e-3));
}

TEST_P(FaceTrainingTest, LearnsToTellPeopleApart) {
  const FaceTraining training = training_for(40);
  GraphTrainer trainer(training.setup());
  EXPECT_TRUE(trainer.run());
  EXPECT_LT(trainer.history().back().loss, 0.6 * trainer.history().front().loss);
  for (const EpochMetrics& epoch : trainer.history())
    EXPECT_NEAR(31 * epoch.accuracy, std::round(31 * epoch.accuracy), 1e-4);
  const Tensor features =
      exported_features(training.finish(trainer.weights()), striped_faces(12, 2));
  const auto likeness = [&](int64_t a, int64_t b) {
    return feature_similarity(features.slice(a, 1).data(), features.slice(b, 1).data(), 16);
  };
  for (int64_t i = 0; i < 9; ++i) {
    EXPECT_GT(likeness(i, i + kPeople), std::max(likeness(i, i + 1), likeness(i, i + 2))) << i;
  }
}

TEST_P(FaceTrainingTest, AResumedRunGivesTheSameBits) {
  const FaceTraining training = training_for(3);
  GraphTrainer whole(training.setup()), stopped(training.setup()), resumed(training.setup());
  EXPECT_TRUE(whole.run());
  EXPECT_FALSE(stopped.run([&] { return stopped.steps_done() < 6; }));
  resumed.restore(stopped.checkpoint());
  EXPECT_TRUE(resumed.run());
  const ByteTensor unseen = striped_faces(3, 2);
  EXPECT_EQ(exported_features(training.finish(resumed.weights()), unseen).to_vector(),
            exported_features(training.finish(whole.weights()), unseen).to_vector());
  EXPECT_EQ(resumed.history()[1].accuracy, whole.history()[1].accuracy);
  EXPECT_TRUE(fails_with("training data was 31 faces", [&] {
    GraphTrainer(training_for(3, 2).setup()).restore(stopped.checkpoint());
  }));
}

ON_EVERY_DEVICE(FaceTrainingTest);

}  // namespace
}  // namespace onecu
