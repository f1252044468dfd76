// The kernel for one scale of a PointNet++ level, at each of its widths, against the plain ops.
#include "chain_networks.h"
#include "graph/executor.h"
#include "graph/nodes/columns.h"
#include "graph/rules/mlp_chain.h"
#include "support.h"

namespace onecu {
namespace {

enum class Features { kNone, kRaw, kRawFirst, kLearned, kJoined };

struct Scale {
  ChainNetwork::Widths widths;
  int64_t neighbours;
  Features features;
  int32_t channels;  // Of the features that the points bring.
};

const Scale kScales[] = {{{32, 32, 64}, 32, Features::kRaw, 9},
                         {{16, 16, 32}, 16, Features::kRawFirst, 12},
                         {{32, 20, 50}, 5, Features::kLearned, 1},
                         {{32, 32, 64}, 17, Features::kNone, 1},
                         {{64, 64, 128}, 32, Features::kNone, 1},
                         {{64, 64, 128}, 21, Features::kRawFirst, 6},
                         {{64, 64, 128}, 32, Features::kJoined, 2},
                         {{64, 96, 128}, 128, Features::kRawFirst, 3},
                         {{50, 70, 100}, 40, Features::kRaw, 5},
                         {{64, 96, 128}, 32, Features::kLearned, 1},
                         {{128, 128, 256}, 64, Features::kLearned, 2},
                         {{128, 128, 256}, 8, Features::kRaw, 4},
                         {{100, 128, 200}, 16, Features::kRawFirst, 7},
                         // These three are left to the general kernel.
                         {{32, 32, 64}, 16, Features::kRaw, 13},
                         {{40, 64, 128}, 16, Features::kLearned, 1},
                         {{128, 196, 256}, 16, Features::kJoined, 1}};

Graph graph_of(const Scale& scale, int64_t centre_count, double radius, Device device) {
  const auto body = [&](ChainNetwork& net, Value points) {
    const Value xyz = columns(points, 0, 3);
    const Value centres = gather(xyz, farthest_points(xyz, centre_count));
    const Value ball = ball_query(xyz, centres, radius, scale.neighbours);
    Value x = gather_offsets(xyz, ball, centres), features = columns(points, 3, scale.channels);
    if (scale.features == Features::kLearned) features = net.layers(features, {24});
    if (scale.features == Features::kJoined) {
      const Value left = net.layers(features, {24});
      features = cat(left, net.layers(features, {40}));
    }
    if (scale.features != Features::kNone) {
      const Value gathered = gather(features, ball);
      x = scale.features == Features::kRawFirst ? cat(gathered, x) : cat(x, gathered);
    }
    return group_max(net.layers(x, scale.widths), scale.neighbours);
  };
  return ChainNetwork::build(body, 3 + scale.channels, device);
}

class BallChainTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && device() == Device::kCuda && !gpu_info().code_has_wgmma)
      GTEST_SKIP() << "no wgmma";
  }

  static Tensor run(const Graph& graph, const Rules& rules, const Clouds& clouds) {
    Target target = Target::of(device());
    target.tiers = {PointKernel::kWgmma};
    return Executor(Plan(graph, {"y"}, Mode::kInference, target, rules))
        .run(clouds.to(device()))[0];
  }
};

TEST_P(BallChainTest, AgreesWithThePlainOpsAndWithACloudAlone) {
  // The CPU's twin is slow. On a GPU, each warp gets several balls.
  const int64_t centres = device() == Device::kCpu ? 1 : 1501;
  for (const Scale& scale : kScales) {
    SCOPED_TRACE(&scale - kScales);
    const Graph graph = graph_of(scale, centres, 0.6, device());
    const Clouds clouds = random_clouds({1, 2000, 300}, 3 + scale.channels, 1);
    const Tensor all = run(graph, {mlp_chain_rule}, clouds);
    EXPECT_TRUE(close_to(all, run(graph, {}, clouds).to_vector(), 1e-3));
    EXPECT_EQ(all.slice(2 * centres, centres).to_vector(),
              run(graph, {mlp_chain_rule}, clouds.slice(2, 1)).to_vector());
  }
}

TEST_P(BallChainTest, AFeatureThatIsNotFiniteInFp16SpoilsOnlyItsOwnBalls) {
  for (const Scale& scale : kScales) {
    if (scale.features == Features::kNone) continue;
    const Graph graph = graph_of(scale, 1, 9, device());
    for (const float bad : {NAN, -INFINITY, 1e9F}) {
      const Clouds clouds = random_clouds({2, 3, 1}, 3 + scale.channels, 2);
      clouds.points().data()[5 * clouds.channels() - 1] = bad;
      const Tensor y = run(graph, {mlp_chain_rule}, clouds);
      for (int64_t cloud = 0; cloud < 3; ++cloud) {
        const std::vector<float> values = y.slice(cloud, 1).to_vector();
        EXPECT_EQ(std::count_if(values.begin(), values.end(), is_nan), cloud == 1 ? y.size(1) : 0)
            << &scale - kScales << " with " << bad;
      }
    }
  }
}

ON_EVERY_DEVICE(BallChainTest);

}  // namespace
}  // namespace onecu
