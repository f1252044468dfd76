// Other people's PointNets on every engine. tests/python compares them with PyTorch.
#include "models/variant.h"

#include "random_weights.h"
#include "runtime/load_network.h"
#include "support.h"
#include "training/trainer.h"

namespace onecu {
namespace {

class PlainWeights : public RandomWeights {
 public:
  explicit PlainWeights(bool dgcnn) {
    const std::string owner = dgcnn ? "module." : "feature_model.";
    const int64_t widths[] = {3, 64, 64, 64, 128, 256};
    for (int i = 1; i <= 5; ++i) {
      add_linear(concat(owner, "conv", i), widths[i - 1], widths[i], 1);
      add_norm(concat(owner, "bn", i), widths[i]);
      if (dgcnn) tensors.erase(concat(owner, "conv", i, ".bias"));
    }
    if (dgcnn) {
      add_linear("module.linear1", 256, 32, 1);
      tensors.erase("module.linear1.bias");
      add_norm("module.bn6", 32);
      add_linear("module.linear2", 32, 5, 1);
      return;
    }
    for (int i = 1; i <= 2; ++i) {
      add_linear(concat("linear", i), i == 1 ? 256 : 32, 32, 1);
      add_norm(concat("bn", i), 32);
    }
    add_linear("linear3", 32, 5, 1);
  }
};

class Variants : public EngineTest {};

TEST_P(Variants, RunAsOnThePlainPath) {
  const Clouds clouds = random_clouds({1, 129, 300}, 3, 1);
  for (const bool dgcnn : {true, false}) {
    const PlainWeights weights(dgcnn);
    const Rules rules = engine().fused() ? point_inference_rules() : Rules();
    const auto network = load_network(weights, engine().target(), rules);
    const Graph& graph = network->plan().graph;
    EXPECT_EQ(graph[graph[graph.output("features")].inputs[0]].name, "feat.relu5");
    EXPECT_EQ(graph[graph[graph.output("logp")].inputs[0]].name, dgcnn ? "fc2" : "fc3");
    EXPECT_TRUE(
        close_to(network->forward(clouds),
                 load_network(weights, Target::of(Device::kCpu), {})->forward(clouds).to_vector(),
                 engine().tolerance()));
  }
}

ON_ENGINES(Variants, all_engines());

TEST(VariantNames, SurviveTrainingOnOtherClasses) {
  for (const bool dgcnn : {true, false}) {
    const PlainWeights start(dgcnn);
    Recipe recipe;
    recipe.epochs = 2;
    Trainer trainer({random_clouds({5, 9, 7}, 3, 1), {0, 1, 2}}, recipe, {}, &start);
    trainer.run();
    const MemoryWeights trained = trainer.weights();
    EXPECT_EQ(inspect_network(trained).classes, 3);
    std::vector<std::string> names;
    for (const std::string& name : trained.names()) {
      if (name.find("num_batches_tracked") == std::string::npos) names.push_back(name);
    }
    EXPECT_EQ(names, start.names());
  }
}

TEST(VariantNames, AMissingTensorIsNamedAndNeverMakesAShallowerModel) {
  for (const bool dgcnn : {true, false}) {
    const PlainWeights whole(dgcnn);
    for (const std::string& name : whole.names()) {
      MemoryWeights weights = whole;
      weights.tensors.erase(name);
      EXPECT_TRUE(fails_with(name + " is missing", [&] { load_pointnet(weights, Device::kCpu); }));
    }
  }
}

TEST(VariantNames, UnknownLayersAreRefusedByName) {
  MemoryWeights deeper = PlainWeights(false);
  deeper.tensors["feature_model.conv6.weight"] = {{1}, {}};
  EXPECT_TRUE(fails_with("did not match: feature_model.conv6.weight",
                         [&] { load_pointnet(deeper, Device::kCpu); }));
}

TEST(VariantNames, TheCoursesModelMayHaveSpareTensors) {
  MemoryWeights weights = RandomWeights(tiny_sizes());
  weights.tensors["fc4.weight"] = {{1}, {}};
  EXPECT_EQ(VariantWeights(weights).unused_names(), std::vector<std::string>{"fc4.weight"});
  EXPECT_EQ(inspect_network(weights).classes, 4);
}

TEST(VariantNames, AFurtherLayerThatFitsIsRefused) {
  const std::pair<std::string, size_t> layers[] = {
      {"fc4", 4}, {"classifier", 4}, {"feat.conv4", 24}, {"feat.stn.conv4", 24}};
  for (const auto& layer : layers) {
    MemoryWeights weights = RandomWeights(tiny_sizes());
    weights.tensors[layer.first + ".weight"].values.resize(3 * layer.second);
    weights.tensors[layer.first + ".bias"].values.resize(3);
    EXPECT_TRUE(fails_with("deeper PointNet than onecu knows: " + layer.first,
                           [&] { inspect_network(weights); }));
    weights.tensors[layer.first + ".weight"].values.resize(3 * 5);
    EXPECT_EQ(inspect_network(weights).classes, 4);
  }
}

}  // namespace
}  // namespace onecu
