// The mlp_chain rule and its kernel against the plain ops. On the CPU, the kernel's twin runs the
// same plan from the same packed weights.
#include "graph/rules/mlp_chain.h"

#include "chain_networks.h"
#include "graph/executor.h"
#include "graph/nodes/columns.h"
#include "graph/nodes/log_softmax.h"
#include "graph/rules/half_linear.h"
#include "ops/fill.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

using Net = ChainNetwork;
using F = PointwiseFunction;

struct ChainCase {
  const char* name;
  int64_t channels;
  int chains;  // How many steps the rule makes.
  Value (*body)(Net& net, Value x);
  double tolerance = 1e-3;  // Twice that for a deep network, as for the segmenters.
};

// One scale of a level of PointNet++.
Value grouped(Net& net, Value xyz, Value features, int64_t neighbours, const Net::Widths& widths) {
  const Value centres = gather(xyz, farthest_points(xyz, 3));
  const Value ball = ball_query(xyz, centres, 0.9, neighbours);
  return group_max(
      net.layers(cat(gather_offsets(xyz, ball, centres), gather(features, ball)), widths),
      neighbours);
}

// The features of a few centres, spread to every point.
Value propagated(Net& net, Value xyz) {
  const Value centres = gather(xyz, farthest_points(xyz, 4));
  const Value nearest = nearest_neighbours(centres, xyz, 3);
  const Value weights = interpolation_weights(neighbour_distances(centres, xyz, nearest),
                                              InterpolationWeight::kYanx27);
  return interpolate(net.layers(centres, {30}), nearest, weights);
}

Value with_activation(Net& net, Value x, F function, float a = 0, float b = 0) {
  return cloud_max(
      pointwise(net.dense(pointwise(net.dense(x, 40), function, a, b), 72), function, a, b));
}

const std::vector<ChainCase>& chain_cases() {
  static const std::vector<ChainCase> cases{
      {"pillars", 9, 1, [](Net& n, Value x) { return cloud_max(n.layers(x, {64})); }},
      {"one_channel", 1, 1,
       [](Net& n, Value x) {
         return cloud_max(n.layers(x, {5, 1}));
       }},
      {"many_channels", 70, 1, [](Net& n, Value x) { return cloud_max(n.layers(x, {33})); }},
      {"odd_widths", 3, 1,
       [](Net& n, Value x) {
         return cloud_max(n.dense(n.layers(x, {65, 196}), 259));
       }},
      {"widest", 3, 1,
       [](Net& n, Value x) {
         return cloud_max(n.layers(x, {128, 512, 320}));
       }},
      {"too_wide", 3, 1,
       [](Net& n, Value x) {
         return cloud_max(n.layers(x, {16, 520, 24}));
       }},
      {"too_deep", 3, 2,
       [](Net& n, Value x) { return cloud_max(n.layers(x, Net::Widths(14, 24))); }, 2e-3},
      {"stored_rows", 4, 1, [](Net& n, Value x) { return n.dense(n.layers(x, {48}), 13); }},
      {"stored_whole_pieces", 4, 1,
       [](Net& n, Value x) {
         return n.layers(x, {136, 72});
       }},
      {"log_softmax", 4, 1,
       [](Net& n, Value x) { return log_softmax(n.dense(n.layers(x, {300}), 50)); }},
      {"wide_global", 3, 2,
       [](Net& n, Value x) {
         return log_softmax(n.dense(cat(x, expand(cloud_max(n.layers(x, {1100})), x)), 3));
       }},
      {"large_transform", 3, 2,
       [](Net& n, Value x) { return cloud_max(n.layers(n.turned(n.layers(x, {70}), 64), {40})); }},
      {"residual", 3, 3,
       [](Net& n, Value x) {
         const Value h = n.layers(x, {40});
         return cloud_max(n.layers(relu(h + n.dense(n.layers(h, {20}), 40)), {50}));
       }},
      {"odd_floats", 3, 2,
       [](Net& n, Value x) { return n.layers(pointwise(n.dense(x, 37), F::kMish), {9}); }},
      {"layer_norm", 6, 1,
       [](Net& n, Value x) {
         return cloud_max(n.normalized_layers(x, {64, 130, 70, 200}));
       }},
      {"layer_norm_rows", 3, 1,
       [](Net& n, Value x) {
         return pointwise(n.row_norm(n.dense(n.layers(x, {20}), 90)), F::kGelu);
       }},
      {"norm_after_relu", 3, 1,
       [](Net& n, Value x) {
         return cloud_max(n.dense(n.norm(relu(n.dense(n.norm(x), 30))), 20));
       }},
      {"leaky_relu", 3, 1,
       [](Net& n, Value x) { return with_activation(n, x, F::kLeakyRelu, 0.2F); }},
      {"falling_slope", 3, 1,
       [](Net& n, Value x) { return with_activation(n, x, F::kLeakyRelu, -1); }},
      {"relu6", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kClamp, 0, 6); }},
      {"elu", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kElu, 1.5F); }},
      {"tanh", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kTanh); }},
      {"sigmoid", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kSigmoid); }},
      {"silu", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kSilu); }},
      {"gelu", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kGelu); }},
      {"gelu_tanh", 3, 1, [](Net& n, Value x) { return with_activation(n, x, F::kGeluTanh); }},
      {"t_nets", 5, 3,
       [](Net& n, Value x) {
         return cloud_max(n.layers(n.turned(n.layers(n.turned(x, 3), {24}), 24), {140, 70}));
       }},
      {"t_net_layer_norm", 3, 2,
       [](Net& n, Value x) { return n.normalized_layers(n.turned(x, 3), {32}); }},
      {"patch_encoder", 3, 2,
       [](Net& n, Value x) {
         const Value local = n.dense(n.layers(x, {32}), 64);
         return cloud_max(n.dense(n.layers(cat(expand(cloud_max(local), x), local), {260}), 96));
       }},
      {"nested_cats", 3, 3,
       [](Net& n, Value x) {
         const Value local = n.layers(x, {20}), global = cloud_max(n.layers(local, {64}));
         const Value all =
             cat(cat(local, expand(global, x)), cat(x, expand(n.dense(global, 7), x)));
         return n.dense(n.normalized_layers(all, {50}), 6);
       }},
      {"many_parts", 3, 4,
       [](Net& n, Value x) {
         const Value a = n.layers(x, {40}), b = n.layers(a, {8}), c = n.layers(b, {500});
         return n.layers(cat(cat(expand(cloud_max(b), x), a), cat(b, c)), {75, 16});
       },
       2e-3},
      {"interpolated", 3, 1,
       [](Net& n, Value x) {
         return n.layers(propagated(n, x), {70, 12});
       }},
      {"interpolated_with_skip", 3, 1,
       [](Net& n, Value x) { return n.layers(cat(x, propagated(n, x)), {44}); }},
      {"grouped_inputs", 6, 1,
       [](Net& n, Value x) {
         return grouped(n, columns(x, 0, 3), x, 32, {32, 64});
       }},
      {"grouped_features", 3, 1,
       [](Net& n, Value x) {
         return grouped(n, x, n.layers(x, {50}), 21, {76, 130});
       }},
  };
  return cases;
}

class MlpChainTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && device() == Device::kCuda && !gpu_info().code_has_wgmma)
      GTEST_SKIP() << "no wgmma";
  }

  static Executor executor(const Graph& graph, const Rules& rules) {
    Target target = Target::of(device());
    target.tiers = {PointKernel::kWgmma};
    return Executor(Plan(graph, {"y"}, Mode::kInference, target, rules));
  }

  // The twin is slow. On a GPU, each block gets several tiles.
  static std::vector<std::vector<int64_t>> batches() {
    if (device() == Device::kCpu) return {{1, 17, 5}, {4, 4}};
    return {{1},
            {1, 15, 16, 17, 127, 129, 2, 257, 70000, 3},
            std::vector<int64_t>(300, 32),
            {193, 193},
            {8, 4, 12}};
  }
};

TEST_P(MlpChainTest, AgreesWithThePlainOps) {
  for (const ChainCase& row : chain_cases()) {
    const Graph graph = Net::build(row.body, row.channels, device());
    const Executor fused = executor(graph, {mlp_chain_rule}), plain = executor(graph, {});
    const std::vector<Step>& steps = fused.plan().steps;
    EXPECT_EQ(std::count_if(steps.begin(), steps.end(),
                            [](const Step& step) { return step.kernel.find("mlp_chain") == 0; }),
              row.chains)
        << row.name;
    for (const std::vector<int64_t>& sizes : batches()) {
      const Clouds clouds = random_clouds(sizes, row.channels, 1).to(device());
      EXPECT_TRUE(close_to(fused.run(clouds)[0], plain.run(clouds)[0].to_vector(), row.tolerance))
          << row.name << " on " << sizes.size() << " clouds";
    }
  }
}

TEST_P(MlpChainTest, GivesACloudTheSameBitsAloneAndFromTheHost) {
  for (const ChainCase& row : chain_cases()) {
    const Executor fused = executor(Net::build(row.body, row.channels, device()), {mlp_chain_rule});
    const Clouds clouds = random_clouds({3, device() == Device::kCpu ? 2 : 300}, row.channels, 2);
    const Tensor both = fused.run(clouds)[0], alone = fused.run(clouds.slice(1, 1).to(device()))[0];
    EXPECT_EQ(both.slice(both.size(0) - alone.size(0), alone.size(0)).to_vector(),
              alone.to_vector())
        << row.name;
  }
}

TEST_P(MlpChainTest, FillsTheCallersOutputAtAnyAlignmentAndNothingBesideIt) {
  for (const ChainCase& row : chain_cases()) {
    const Executor fused = executor(Net::build(row.body, row.channels, device()), {mlp_chain_rule});
    const Clouds clouds = random_clouds({3, 2}, row.channels, 6).to(device());
    const Tensor y = fused.run(clouds)[0];
    for (const int64_t before : {4, 1}) {
      std::vector<float> expected = y.to_vector();
      expected.insert(expected.begin(), before, 7);
      expected.push_back(7);
      const Tensor room = full({before + y.elements() + 1}, 7, device());
      fused.run_into(clouds, room.slice(before, y.elements()).reshape(y.shape()));
      EXPECT_EQ(room.to_vector(), expected) << row.name;
    }
  }
}

TEST_P(MlpChainTest, AValueThatIsNotFiniteSpoilsOnlyItsOwnCloud) {
  for (const ChainCase& row : chain_cases()) {
    const Graph graph = Net::build(row.body, row.channels, device());
    // The plain ops of the other cases decide for themselves what becomes of such a value.
    if (!graph[graph.output("y")].type.per_sample()) continue;
    const Executor fused = executor(graph, {mlp_chain_rule});
    for (const float bad : {NAN, -INFINITY, 1e9F}) {
      const Clouds clouds = random_clouds({2, 3, 1}, row.channels, 3);
      clouds.points().data()[3 * row.channels] = bad;
      const Tensor y = fused.run(clouds.to(device()))[0];
      for (int64_t cloud = 0; cloud < 3; ++cloud) {
        const std::vector<float> values = y.slice(cloud, 1).to_vector();
        EXPECT_EQ(std::count_if(values.begin(), values.end(), is_nan), cloud == 1 ? y.size(1) : 0)
            << row.name << " with " << bad;
      }
    }
  }
}

TEST_P(MlpChainTest, CoordinatesKeepTheAccuracyOfFp32) {
  const Graph graph = Net::build([](Net& n, Value x) { return n.dense(x, 24); }, 3, device());
  const Clouds clouds = random_clouds({40}, 3, 4).to(device());
  // A survey's coordinates overflow fp16, and the weights that suit them underflow it.
  scale_(clouds.points(), 1e6F);
  scale_(graph.op<LinearOp>(1)->layer.weight, 1e-6F);
  EXPECT_TRUE(close_to(executor(graph, {mlp_chain_rule}).run(clouds)[0],
                       executor(graph, {}).run(clouds)[0].to_vector(), 1e-6));
}

TEST_P(MlpChainTest, ANarrowLayersWeightsKeepTheAccuracyOfFp32) {
  const auto body = [](Net& n, Value x) { return n.dense(relu(n.dense(x, 24)), 40); };
  const Graph graph = Net::build(body, 3, device());
  // The hidden values are then ones, which fp16 holds exactly.
  fill(graph.op<LinearOp>(1)->layer.weight, 0);
  fill(graph.op<LinearOp>(1)->layer.bias, 1);
  const Clouds clouds = random_clouds({40}, 3, 4).to(device());
  EXPECT_TRUE(close_to(executor(graph, {mlp_chain_rule}).run(clouds)[0],
                       executor(graph, {}).run(clouds)[0].to_vector(), 1e-6));
}

TEST_P(MlpChainTest, RefusesAnEmptyCloud) {
  const Executor fused = executor(Net::build(chain_cases()[0].body, 9, device()), {mlp_chain_rule});
  for (const Device home : {Device::kCpu, device()}) {
    EXPECT_TRUE(fails_with("cloud 2 has no points", [&] {
      fused.run(random_clouds({3, 3, 0}, 9, 5).to(home));
    }));
  }
}

ON_EVERY_DEVICE(MlpChainTest);

TEST(MlpChainPlan, WithoutWgmmaEveryLayerButThoseOnCoordinatesTakesTheSharedGemm) {
  const auto body = [](Net& n, Value x) {
    return grouped(n, x, n.normalized_layers(x, {20, 30}), 8, {40, 50});
  };
  const Plan plan(Net::build(body, 3, Device::kCpu), {"y"}, Mode::kInference,
                  Target::of_capability(80), {mlp_chain_rule, half_linear_rule});
  std::vector<int64_t> widths;
  for (const Step& step : plan.steps) {
    if (step.precision == Precision::kFp16)
      widths.push_back(plan.graph[step.output()].type.width());
  }
  EXPECT_EQ(widths, (std::vector<int64_t>{30, 50}));
}

}  // namespace
}  // namespace onecu
