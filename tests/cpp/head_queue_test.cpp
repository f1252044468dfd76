// The head chain, whose blocks wait for each other, must give the bits of the separate kernels.
#include "ops/points/head_queue.h"

#include "core/cuda_graph.h"
#include "ops/point_mlp.h"
#include "support.h"

namespace onecu {
namespace {

class ChainedHead : public EngineTest {
 protected:
  static constexpr int64_t kTooManyToChain = cuda::HeadChain::kMaxClouds + 1;

  static std::vector<HeadLayer> random_head(const PointMlpWidths& widths) {
    std::vector<HeadLayer> head;
    for (const Affine& layer : random_affines(widths, 1, Device::kCuda)) {
      head.emplace_back(layer, engine().kernel);
    }
    return head;
  }

  static Tensor run_head(const std::vector<HeadLayer>& head, Tensor x, HeadQueue& steps) {
    for (const HeadLayer& layer : head) x = steps.linear(x, layer, Activation::kRelu);
    steps.run();
    return x;
  }
};

// The last layer has 2,048 blocks, which is more than any card holds at once.
TEST_P(ChainedHead, EndsWhenTheGridExceedsTheCard) {
  const std::vector<HeadLayer> head = random_head({1024, 1024, 1024, 16384});
  const Tensor x = uniform({kTooManyToChain, 1024}, 1, RandomKey(2), Device::kCuda);
  HeadQueue separate(engine().kernel, kTooManyToChain);
  const Tensor expected = run_head(head, x, separate);
  for (const int64_t clouds : {1, 8, 1, 3}) {
    HeadQueue chained(engine().kernel, clouds);
    EXPECT_EQ(run_head(head, x.slice(0, clouds), chained).to_vector(),
              expected.slice(0, clouds).to_vector());
  }
}

TEST_P(ChainedHead, ReplaysInACudaGraph) {
  const PointMlp points(random_affines({3, 64, 128, 1024}, 3, Device::kCuda), Activation::kRelu,
                        engine().kernel, Precision::kFp16);
  const std::vector<HeadLayer> head = random_head({1024, 512, 256, 10});
  const Clouds clouds = random_clouds({1024}, 3, 0).to(Device::kCuda);
  const auto classify = [&] {
    HeadQueue steps(engine().kernel, 1);
    return run_head(head, points.max_over(clouds, {}, steps), steps);
  };
  const Tensor scores({1, 10}, Device::kCuda);
  CudaGraph graph;
  const auto replay = [&] { return graph.run({1}, [&] { scores.copy_from_async(classify()); }); };
  EXPECT_FALSE(replay());  // It records only what comes twice.
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    clouds.points().copy_from(random_clouds({1024}, 3, seed).points());
    ASSERT_TRUE(replay());
    EXPECT_EQ(scores.to_vector(), classify().to_vector());
  }
}

ON_ENGINES(ChainedHead, (std::vector<Engine>{{"wgmma", Device::kCuda, PointKernel::kWgmma},
                                             {"mma", Device::kCuda, PointKernel::kMma}}));

}  // namespace
}  // namespace onecu
