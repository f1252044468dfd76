#include "graph/stored/stored_graph.h"

#include "graph/nodes/pointwise.h"
#include "graph/rules/inference_rules.h"
#include "ops/training/weighted_losses.h"
#include "runtime/model_runner.h"
#include "support.h"

namespace onecu {
namespace {

// Each point's prediction is its distance along x from the cloud's centre, times an input.
constexpr const char* kCentredGraph = R"(onecu-graph 1
%0 = points channels=3
%1 = input shape=1
%2 = linear %0 name=pick out=1 frozen=bias
%3 = cloud_mean %2
%4 = expand %3 %0
%5 = sub %2 %4
%6 = expand %1 %0
%7 = mul %5 %6
call anything at all
output offsets %7
output centre %3
end
)";

MemoryWeights centred_weights(const std::string& from = "end", const std::string& to = "end") {
  MemoryWeights weights;
  weights.tensors = {{"pick.weight", {{1, 0, 0}, {1, 3}}}, {"pick.bias", {{0}, {1}}}};
  std::string& text = weights.remembered.graph = kCentredGraph;
  text.replace(text.find(from), from.size(), to);
  return weights;
}

class StoredGraphTest : public DeviceTest {};
ON_EVERY_DEVICE(StoredGraphTest);

TEST_P(StoredGraphTest, RunsWithSeveralInputsAndOutputsOnEitherSide) {
  const MemoryWeights weights = centred_weights();
  const ModelMetadata metadata = ModelMetadata::from_text(weights.remembered.to_text(), "text");
  ASSERT_EQ(metadata.graph, kCentredGraph);
  const ModelRunner model(load_stored_graph(weights, device()), metadata, Target::of(device()),
                          point_inference_rules());
  for (const Device side : {Device::kCpu, device()}) {
    const Tensor points = tensor({1, 9, 9, 3, 8, 8, 7, 5, 5}, {3, 3}).to(side);
    const Inputs inputs(model.prepare(points, {0, 2, 3}), {tensor({10, 2}, {2, 1}).to(side)});
    const std::vector<Tensor> outputs{Tensor({3, 1}, side), Tensor({2, 1}, side)};
    model.run(inputs, outputs);
    EXPECT_EQ(outputs[0].to_vector(), (std::vector<float>{-10, 10, 0}));
    EXPECT_EQ(outputs[1].to_vector(), (std::vector<float>{2, 7}));
  }
  const Tensor spoilt = tensor({1, 9, 9, NAN, 8, 8}, {2, 3}).to(Device::kCpu);
  const Inputs inputs(model.prepare(spoilt, 2), {tensor({1, 1}, {2, 1}).to(Device::kCpu)});
  EXPECT_TRUE(fails_with("cloud 1 has a NaN", [&] {
    model.run(inputs, {Tensor({2, 1}, Device::kCpu), Tensor({2, 1}, Device::kCpu)});
  }));
}

TEST(StoredGraph, DamageIsRefusedByName) {
  const struct {
    const char *from, *to, *message;
  } cases[] = {
      {"graph 1", "graph 2", "newer onecu"},
      {"end\n", "", "cut short"},
      {"end\n", "end\n%8 = relu %7\n", "goes on after"},
      {"%3 = cloud_mean %2\n", "", "line 5: expected node %3"},
      {"cloud_mean %2", "cloud_mean %3", "\"%3\" is not an earlier node"},
      {"cloud_mean %2", "cloud_mean %-1", "not an earlier node"},
      {"cloud_mean", "cloud_median", "node %3 (cloud_median): this kind of node is unknown"},
      {"cloud_mean %2", "cloud_mean %1", "takes a value for each point"},
      {"sub %2 %4", "sub %2", "has 1 inputs, and takes 2"},
      {"sub %2 %4", "sub %2 %3", "do not have the same rows"},
      {"out=1", "out=2", "tensor pick.weight has 3 values, expected 6"},
      {"out=1", "out=1 groups=2", "the setting groups is unknown"},
      {"out=1", "out=one", "out must hold whole numbers"},
      {" out=1", "", "the setting out is missing"},
      {"name=pick", "name=other", "tensor other.weight is missing"},
      {"shape=1", "shape=60000,60000,60000", "a row has at most"},
      {"sub %2 %4", "columns %2 take=0:2", "a row of 1 has no column 1"},
      {"output centre", "output offsets", "two outputs named offsets"},
  };
  for (const auto& row : cases) {
    const auto load = [&] { load_stored_graph(centred_weights(row.from, row.to), Device::kCpu); };
    EXPECT_TRUE(fails_with("weights in memory: its graph cannot be loaded", load)) << row.to;
    EXPECT_TRUE(fails_with(row.message, load));
  }
}

// Whatever a change of one byte does, it never does more than raise an Error.
TEST(StoredGraph, SurvivesAnyChangedByte) {
  const std::string bytes = "0123456789%= ,:-\nx";
  MemoryWeights weights = centred_weights();
  int refused = 0, trials = 0;
  for (size_t place = 0; place < weights.remembered.graph.size(); ++place) {
    for (const char byte : bytes) {
      weights.remembered.graph = kCentredGraph;
      weights.remembered.graph[place] = byte;
      refused += fails_with("", [&] { load_stored_graph(weights, Device::kCpu); }) ? 1 : 0;
      ++trials;
    }
  }
  EXPECT_GT(refused, trials / 2);
}

TEST_P(StoredGraphTest, EachPointwiseFunctionHasItsOwnSlope) {
  constexpr float kStep = 4e-3F;
  const Tensor ones = tensor(std::vector<float>(7, 1), {7});
  for (size_t i = 0; i < pointwise_names().size(); ++i) {
    const Pointwise function{static_cast<PointwiseFunction>(i), 0.5F, 2};
    const auto at = [&](float shift) {
      std::vector<float> x{-3.5F, -1.3F, -0.2F, 0.3F, 0.9F, 2.4F, 3.6F};
      for (float& value : x) value += shift;
      return tensor(x, {7});
    };
    const auto above = pointwise(at(kStep), function).to_vector();
    const auto below = pointwise(at(-kStep), function).to_vector();
    const auto slopes = pointwise_backward(at(0), function, ones).to_vector();
    for (size_t j = 0; j < slopes.size(); ++j) {
      if (std::isnan(above[j])) continue;  // Outside the function's domain.
      EXPECT_NEAR(slopes[j], (above[j] - below[j]) / (2 * kStep), 1e-3 * (1 + std::abs(slopes[j])))
          << pointwise_names()[i];
    }
  }
}

TEST_P(StoredGraphTest, IgnoredRowsCountInNoLoss) {
  const Tensor logp = tensor({-1, -2, -INFINITY, -3, -4, -8}, {3, 2}),
               weights = tensor({1, 3}, {2});
  const auto loss_for = [&](const std::vector<float>& labels) {
    return weighted_nll_loss(logp, to_labels(tensor(labels, {3})), weights, 0);
  };
  const Loss some = loss_for({0, -1, 1}), none = loss_for({-1, -1, -1});
  EXPECT_EQ(some.value.to_vector()[0], (1 + 3 * 8) / 4.0F);
  EXPECT_EQ(some.gradient.to_vector(), (std::vector<float>{-0.25F, 0, 0, 0, 0, -0.75F}));
  EXPECT_EQ(none.value.to_vector()[0], 0);
  EXPECT_EQ(none.gradient.to_vector(), std::vector<float>(6));
}

}  // namespace
}  // namespace onecu
