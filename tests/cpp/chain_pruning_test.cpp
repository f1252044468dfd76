// A pruned MLP chain must give the dense chain's very bits, for any weights and points.
#include <cstring>

#include "chain_networks.h"
#include "cloud_shapes.h"
#include "core/cuda_graph.h"
#include "graph/executor.h"
#include "graph/rules/mlp_chain.h"
#include "ops/fill.h"
#include "ops/points/chain_pruner.h"
#include "ops/points/point_batch.h"
#include "ops/points/pruning_counter.h"
#include "ops/reductions.h"
#include "ops/unary.h"

namespace onecu {
namespace {

using ChainBody = std::function<Value(ChainNetwork&, Value)>;

ChainBody relu_encoder(const ChainNetwork::Widths& widths) {
  return [=](ChainNetwork& n, Value x) { return cloud_max(n.layers(x, widths)); };
}

ChainBody encoder_with(PointwiseFunction hidden, PointwiseFunction last, float a, float b = 0) {
  return [=](ChainNetwork& n, Value x) {
    return cloud_max(pointwise(n.dense(pointwise(n.dense(x, 150), hidden, a, b), 200), last, a, b));
  };
}

struct PrunedChainCase {
  const char* name;
  int64_t channels;
  ChainBody body;
};

std::vector<PrunedChainCase> pruned_chain_cases() {
  using F = PointwiseFunction;
  using Net = ChainNetwork;
  return {
      {"256 inputs", 3, relu_encoder({128, 256, 1024})},
      {"512 inputs", 3, relu_encoder({64, 512, 640})},
      {"320 inputs", 4, relu_encoder({320, 129})},
      {"narrowing", 5, relu_encoder({300, 70, 90})},
      {"one output", 6, relu_encoder({5, 1})},
      {"no last activation", 3,
       [](Net& n, Value x) {
         return cloud_max(n.dense(n.layers(x, {65, 130}), 1153));
       }},
      {"leaky ReLU", 3, encoder_with(F::kLeakyRelu, F::kLeakyRelu, 0.2F)},
      {"GELU and clamp", 3, encoder_with(F::kGelu, F::kClamp, -0.5F, 2)},
      {"T-Nets", 3,
       [](Net& n, Value x) {
         return cloud_max(n.layers(n.turned(n.layers(n.turned(x, 3), {24}), 24), {140, 70}));
       }},
      {"the most outputs", 3, relu_encoder({256, kMostPrunedChainOutputs})},
      {"a global feature", 3,
       [](Net& n, Value x) {
         const Value local = n.layers(x, {32});
         return cloud_max(n.layers(cat(expand(cloud_max(local), x), local), {260, 96}));
       }},
  };
}

Plan pruned_chain_plan(const Graph& graph, Target target, Pruning pruning) {
  target.options.pruning = pruning;
  return {graph, {"y"}, Mode::kInference, target, {mlp_chain_rule}};
}

class PrunedChain : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_info().usable) GTEST_SKIP() << gpu_info().why_unusable;
    if (!gpu_info().code_has_wgmma) GTEST_SKIP() << "no wgmma";
  }

  static Graph graph_of(const ChainBody& body, int64_t channels = 3) {
    return ChainNetwork::build(body, channels, Device::kCuda);
  }

  // Its layers have no BatchNorm, and are nodes 1, 3 and 5.
  static Graph three_layers() {
    return graph_of([](ChainNetwork& n, Value x) {
      return cloud_max(n.dense(relu(n.dense(relu(n.dense(x, 64)), 192)), 300));
    });
  }
  static const Linear& layer_of(const Graph& graph, int number) {
    return graph.op<LinearOp>(1 + 2 * number)->layer;
  }

  static Executor executor(const Graph& graph, Pruning pruning) {
    return Executor(pruned_chain_plan(graph, Target::of(Device::kCuda), pruning));
  }

  static void expect_same_bits(const Tensor& actual, const Tensor& expected) {
    const Tensor pruned = actual.to(Device::kCpu), dense = expected.to(Device::kCpu);
    for (int64_t cloud = 0; cloud < dense.size(0); ++cloud) {
      const Tensor row = dense.slice(cloud, 1), other = pruned.slice(cloud, 1);
      EXPECT_EQ(std::memcmp(row.data(), other.data(), row.bytes()), 0)
          << "cloud " << cloud << ": " << close_to(other, row.to_vector(), 0).message();
    }
  }

  // Returns the maxima.
  static Tensor expect_dense(const Graph& graph, const Clouds& clouds) {
    const Executor pruned = executor(graph, Pruning::kWherePossible);
    EXPECT_TRUE(pruned.plan().steps.back().prunes);
    Tensor dense = executor(graph, Pruning::kNever).run(clouds)[0];
    expect_same_bits(pruned.run(clouds)[0], dense);
    return dense;
  }

  static double share_left_out(const Graph& graph, const Clouds& clouds, Pruning pruning) {
    PruningCounter counter;
    executor(graph, pruning).run(clouds);
    return counter.share_left_out();
  }
};

TEST_F(PrunedChain, EveryShapeOfCloudAndModel) {
  uint64_t seed = 0;
  for (const PrunedChainCase& row : pruned_chain_cases()) {
    const Graph graph = graph_of(row.body, row.channels);
    const Executor dense = executor(graph, Pruning::kNever),
                   pruned = executor(graph, Pruning::kWherePossible);
    EXPECT_TRUE(pruned.plan().steps.back().prunes) << row.name;
    for (const CloudShape& shape : kCloudShapes) {
      SCOPED_TRACE(concat(row.name, " on ", shape.name));
      // A batch of a few tiles has too few votes to give up, however much is open.
      for (const std::vector<int64_t>& sizes :
           {std::vector<int64_t>{1, 63, 65, 129, 193, 500}, {2049, 32769}}) {
        const Clouds clouds = shaped(shape, sizes, ++seed, row.channels);
        for (int64_t i = 0; i < clouds.rows(); ++i) {
          float* point = clouds.points().data() + row.channels * i;
          if (i % 997 != 0) std::copy_n(point, row.channels - 3, point + 3);  // As normals follow.
        }
        const Clouds there = clouds.to(Device::kCuda);
        expect_same_bits(pruned.run(there)[0], dense.run(there)[0]);
      }
    }
  }
}

TEST_F(PrunedChain, WeightsOfAnyScale) {
  const Clouds clouds = shaped(kCloudShapes[7], {30000, 9000}, 1).to(Device::kCuda);
  for (const int number : {0, 1, 2}) {
    for (const float factor : {0.0F, 1e-22F, 1e-6F, 1e-4F, 1e-2F, 1e2F, 1e4F, 1e19F}) {
      SCOPED_TRACE(concat("layer ", number, " times ", factor));
      const Graph graph = three_layers();
      scale_(layer_of(graph, number).weight, factor);
      scale_(layer_of(graph, number).bias, factor);
      fill(layer_of(graph, 2).weight.slice(100, 50), 0);
      expect_dense(graph, clouds);
    }
  }
}

TEST_F(PrunedChain, OneFaultyPointIsNeverPruned) {
  for (const int large_layer : {0, 1}) {  // The one that overflows first.
    const Graph graph = three_layers();
    square_(layer_of(graph, 0).weight);  // Minus infinity then vanishes in the ReLU.
    scale_(layer_of(graph, large_layer).weight, 100);
    for (const float fault : {NAN, INFINITY, -INFINITY, 1e4F}) {
      const Clouds clouds = shaped(kCloudShapes[1], {9000, 20000, 5}, 1);
      std::fill_n(clouds.slice(1, 1).points().slice(12345, 1).data(), 3, fault);
      const Tensor maxima = expect_dense(graph, clouds.to(Device::kCuda));
      for (int64_t c = 0; c < 3; ++c) EXPECT_EQ(has_nan(maxima.slice(c, 1)), c == 1) << fault;
    }
  }
}

TEST_F(PrunedChain, ManyRaggedCloudsOnEitherDevice) {
  std::vector<int64_t> sizes(300);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 9 == 3 ? 25000 : i % 5 * 70 + 1;
  const Clouds clouds = shaped(kCloudShapes[1], sizes, 1);
  for (const Device place : {Device::kCpu, Device::kCuda})
    expect_dense(graph_of(pruned_chain_cases()[8].body), clouds.to(place));
}

TEST_F(PrunedChain, ACloudThatIsSortedInPieces) {
  const Clouds clouds = shaped(kCloudShapes[7], {5, PointBatch::kMaxSortedRows + 999, 700}, 1);
  expect_dense(graph_of(relu_encoder({16, 64})), clouds.to(Device::kCuda));
}

TEST_F(PrunedChain, MostOfTheWorkIsLeftOutOfLargeClouds) {
  const Clouds spheres =
      shaped(kCloudShapes[1], std::vector<int64_t>(gpu_info().multiprocessors, 32768), 1)
          .to(Device::kCuda);
  const Clouds small = shaped(kCloudShapes[1], {5000, 5000}, 1).to(Device::kCuda);
  for (const int number : {0, 1}) {
    const Graph graph = graph_of(pruned_chain_cases()[number].body);
    const double share = share_left_out(graph, spheres, Pruning::kWhereItPays);
    RecordProperty(concat("share_left_out_", number), concat(share));
    EXPECT_GT(share, 0.6);
    EXPECT_LT(share, 0.96);  // More would mean that little but the floors was counted.
    EXPECT_EQ(share_left_out(graph, small, Pruning::kWhereItPays), 0);
    expect_dense(graph, spheres);
  }
}

// Nothing can be ruled out in a speck, so the replays of one graph give up and go on in turn.
TEST_F(PrunedChain, TheGpuAloneDecidesToGiveUp) {
  const Graph graph = graph_of(pruned_chain_cases()[5].body);
  const Executor dense = executor(graph, Pruning::kNever),
                 pruned = executor(graph, Pruning::kWherePossible);
  const std::vector<int64_t> sizes(20, 20000);
  const Clouds clouds = shaped(kCloudShapes[1], sizes, 1).to(Device::kCuda);
  const Tensor maxima = dense.run(clouds)[0];
  CudaGraph recorded;
  const auto work = [&] { pruned.run_into(clouds, maxima); };
  EXPECT_FALSE(recorded.run({1}, work));
  for (const int shape : {1, 10, 1}) {
    clouds.points().copy_from(shaped(kCloudShapes[shape], sizes, 2).points());
    EXPECT_TRUE(recorded.run({1}, work));
    expect_same_bits(maxima, dense.run(clouds)[0]);
  }
  // The counter does not see the dense kernel's products, so it shows how early the steps stopped.
  const Clouds specks = shaped(kCloudShapes[10], std::vector<int64_t>(100, 20000), 1);
  EXPECT_GT(share_left_out(graph, specks.to(Device::kCuda), Pruning::kWherePossible), 0.9);
}

TEST(ChainWork, PaysOnlyWhereGivingUpWouldCostLittle) {
  const auto pays = [](int64_t chains, int64_t count, int64_t size) {
    const ChainWork work = ChainWork::of({3, 128, 256, 1024}, chains * 295296);
    std::vector<int64_t> offsets(count + 1);
    for (int64_t cloud = 0; cloud <= count; ++cloud) offsets[cloud] = cloud * size;
    return work.pays_for(Clouds(Tensor({count * size, 3}, Device::kCpu), offsets), 132);
  };
  EXPECT_TRUE(pays(3, 64, 16384));
  EXPECT_FALSE(pays(1, 64, 16384));  // One chain cannot bear the whole sort.
  EXPECT_TRUE(pays(1, 128, 32768));
  EXPECT_FALSE(pays(3, 8, 16384));
  EXPECT_FALSE(pays(3, 1024, 4096));
  EXPECT_FALSE(pays(3, 0, 0));
}

// Small enough for compute-sanitizer, yet a block takes several steps.
TEST_F(PrunedChain, BothKernelsOnOneSmallBatch) {
  const Clouds clouds = shaped(kCloudShapes[1], {700, 65, 36000}, 1).to(Device::kCuda);
  expect_dense(graph_of(relu_encoder({16, 130, 70})), clouds);
  expect_dense(graph_of(relu_encoder({260, 70})), clouds);
}

TEST(PrunedChainPlan, SaysWhyItDoesNotPrune) {
  using F = PointwiseFunction;
  const auto reason = [](const ChainBody& body, int64_t channels, Pruning pruning) {
    const Plan plan = pruned_chain_plan(ChainNetwork::build(body, channels, Device::kCpu),
                                        Target::of_capability(90), pruning);
    const Step& step = plan.steps.back();
    return step.prunes ? "prunes" : (step.notes.empty() ? "" : step.notes.back());
  };
  const auto says = [&](const char* part, const ChainBody& body, int64_t channels = 3) {
    return reason(body, channels, Pruning::kWhereItPays).find(part) != std::string::npos;
  };
  const ChainBody wide = relu_encoder({128, 256, 1024});
  EXPECT_EQ(reason(wide, 3, Pruning::kWhereItPays), "prunes");
  EXPECT_EQ(reason(wide, 3, Pruning::kNever), "");
  EXPECT_TRUE(says("3 to 6 channels, not 7", wide, 7));
  EXPECT_TRUE(says("two layers or more", relu_encoder({1024})));
  EXPECT_TRUE(says("no LayerNorm", [](ChainNetwork& n, Value x) {
    return cloud_max(n.normalized_layers(x, {64, 1024}));
  }));
  EXPECT_TRUE(says("no activation but", encoder_with(F::kGelu, F::kGelu, 0)));
  EXPECT_TRUE(says("no activation but", encoder_with(F::kGelu, F::kLeakyRelu, -1)));
  EXPECT_TRUE(says("at most 4096 outputs", relu_encoder({8, 4097})));
  EXPECT_TRUE(says("too little of the work", relu_encoder({512, 512, 512})));
}

}  // namespace
}  // namespace onecu
