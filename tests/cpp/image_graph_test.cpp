// Graphs on images: which rules fire on each architecture, and that they keep a graph's meaning.
#include "convert/from_seeta.h"
#include "convert/to_seeta.h"
#include "graph/draw_parameters.h"
#include "graph/nodes/batch_norm2d.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/pad2d.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/reshape.h"
#include "graph/plan_text.h"
#include "graph/rules/image_rules.h"
#include "graph_gradients.h"
#include "models/viplfacenet.h"
#include "runtime/image_network.h"
#include "support.h"
#include "training/update_batch_norm.h"

namespace onecu {
namespace {

using Texts = std::vector<std::string>;

// The stock layers, but for narrower dense ones, which are quicker to make.
Graph narrow_viplfacenet() {
  FaceArchitecture architecture;
  architecture.dense = {64, 32};
  return viplfacenet(Scope(), architecture, 2, Device::kCpu);
}

Plan image_plan(const Graph& graph, const Target& target) {
  return {graph, {"features"}, Mode::kInference, target, image_inference_rules()};
}

Texts kernels_of(const Plan& plan) {
  Texts kernels;
  for (const Step& step : plan.steps) kernels.push_back(step.kernel);
  return kernels;
}

TEST(ImagePlan, ViplfacenetIsTwelveStepsThatPassFp16On) {
  const std::string conv = "half_conv2d", pool = "half_max_pool2d";
  const Graph written = narrow_viplfacenet();
  for (const Graph& graph : {written, from_seeta(to_seeta(written), Device::kCpu)}) {
    for (const int capability : {61, 70, 75, 80, 89, 90, 120}) {
      const Plan plan = image_plan(graph, Target::of_capability(capability));
      ASSERT_EQ(kernels_of(plan),
                (Texts{conv, pool, conv, conv, pool, conv, conv, conv, conv, pool, conv, conv}));
      const PointKernel tier = capability == 90   ? PointKernel::kWgmma
                               : capability >= 70 ? PointKernel::kWmma
                                                  : PointKernel::kAuto;
      for (const Step& step : plan.steps) {
        EXPECT_EQ(step.tier, step.kernel == conv ? tier : PointKernel::kAuto) << capability;
        EXPECT_EQ(step.takes.empty(), &step == plan.steps.data());
      }
      EXPECT_EQ(to_text(plan).find("without tensor cores") != std::string::npos, capability < 70);
    }
  }
}

TEST(ImagePlan, Fp32IsPlain) {
  const Plan plan = image_plan(narrow_viplfacenet(), Target::of_capability(90, {Precision::kFp32}));
  for (const std::string& kernel : kernels_of(plan)) EXPECT_EQ(kernel.find("plain "), 0U) << kernel;
}

TEST(ImagePlan, TrainingJoinsEachBatchNormAndItsRelu) {
  const Texts kernels = kernels_of({narrow_viplfacenet(),
                                    {"logp"},
                                    Mode::kTraining,
                                    Target::of_capability(90),
                                    image_training_rules()});
  EXPECT_EQ(std::count(kernels.begin(), kernels.end(), "batch_norm with a ReLU"), 9);
}

// It has what VIPLFaceNet lacks: biases, oblong images and filters, uneven padding, a ReLU after a
// pooling, and a pooling that leaves a row out.
Graph small_convnet(Device device) {
  const Scope net;
  Graph graph(device);
  Value x = conv2d(net["conv1"], graph.input({2, 18, 13}), 5, {3, 2}, {{1, 1}, {1, 0}});
  x = relu(max_pool2d(x, 2, 2));
  x = conv2d(net["conv2"], pad2d(x, 1, {-1, 1}), 9, {3, 3});
  x = max_pool2d(relu(batch_norm2d(net["bn"], x)), 2, 2);
  x = relu(linear(net["fc1"], flatten(x), 11));
  graph.add_output("features", x);
  graph.add_output("logp", log_softmax(linear(net["fc2"], x, 3)));
  draw_parameters(graph, RandomKey(3));
  return graph;
}

TEST(ImagePlan, FallsBackByLayer) {
  const Plan plan = image_plan(small_convnet(Device::kCpu), Target::of_capability(80));
  EXPECT_EQ(kernels_of(plan), (Texts{"half_conv2d", "half_max_pool2d", "plain pad2d", "half_conv2d",
                                     "plain max_pool2d", "half_conv2d"}));
  EXPECT_NE(to_text(plan).find("windows that cover the image"), std::string::npos);
}

TEST(ImageGraphWriting, MistakesAreNamed) {
  Graph graph(Device::kCpu);
  const Value image = graph.input({1, 4, 4});
  EXPECT_TRUE(fails_with("max_pool2d: takes images", [&] { max_pool2d(flatten(image), 2, 2); }));
  EXPECT_TRUE(fails_with("crop: leaves nothing", [&] { pad2d(image, -2); }));
  EXPECT_TRUE(fails_with("do not fit [15]", [&] { reshape(image, {15}); }));
  EXPECT_TRUE(
      fails_with("cannot hold the layer conv1", [] { to_seeta(small_convnet(Device::kCpu)); }));
}

using ImageGraphs = DeviceTest;

// On a GPU, the second call records a CUDA graph, and the third replays it on new pixels.
TEST_P(ImageGraphs, Fp16AndRepeatedCallsKeepTheMeaning) {
  const Graph graph = small_convnet(device());
  const Tensor images = random({4, 2, 18, 13});
  update_batch_norm(graph, "features", 1, [&](int64_t /*number*/) { return Inputs(images); });
  const Executor plain(Plan(graph, {"features"}, Mode::kInference, Target::of(device()), {}));
  ImageNetwork half(graph, "features", Precision::kFp16, "small");
  for (int call = 0; call < 3; ++call) {
    images.copy_from(random(images.shape()));
    EXPECT_TRUE(close_to(half.queue(images), plain.run(images)[0].to_vector(), 3e-3)) << call;
  }
}

TEST_P(ImageGraphs, GradientsMatchFiniteDifferences) {
  expect_slopes_of_gradients(small_convnet(device()), {}, random({4, 2, 18, 13}), {0, 1, 2, 0},
                             {"conv2.bias"});
}

ON_EVERY_DEVICE(ImageGraphs);

}  // namespace
}  // namespace onecu
