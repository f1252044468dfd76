// Which rules fire for each preset on each architecture. Planning needs no card.
#include "graph/plan_text.h"
#include "graph/rules/inference_rules.h"
#include "graph/rules/training_rules.h"
#include "models/pointnet.h"
#include "models/residual_point_mlp.h"
#include "models/stored_pointnet.h"
#include "random_weights.h"
#include "runtime/classifier.h"
#include "support.h"

namespace onecu {
namespace {

using Texts = std::vector<std::string>;

const Architecture kDgcnn{"dgcnn", false, 5, true, 1};
const Architecture kLearning3d{"learning3d", false, 5, true, 2};

Graph preset(const Architecture& architecture, int64_t channels = 3) {
  return pointnet(Scope(), architecture, channels, 10, kStockDropout, Device::kCpu);
}

Plan inference_plan(const Graph& graph, const Target& target) {
  return {graph, {"logp"}, Mode::kInference, target, point_inference_rules()};
}

Plan training_plan(const Graph& graph, const Target& target) {
  return {graph, {"logp"}, Mode::kTraining, target, point_training_rules()};
}

// The steps that read points, each as "NAME KERNEL TIER PRECISION", with "pruned" where it is.
Texts point_steps(const Plan& plan) {
  Texts steps;
  for (const Step& step : plan.steps) {
    if (!plan.graph[step.inputs[0]].type.per_point()) continue;
    steps.push_back(concat(step_name(plan.graph, step), " ", step.kernel, " ",
                           step.tier != PointKernel::kAuto ? concat(to_string(step.tier), " ") : "",
                           to_string(step.precision), step.prunes ? " pruned" : ""));
  }
  return steps;
}

bool says(const Plan& plan, const std::string& part) {
  return to_text(plan).find(part) != std::string::npos;
}

struct Card {
  int capability;
  const char* point_kernel;
  bool has_tensor_core_heads;
};

const Card kCards[] = {{61, "fma fp32", false},         {70, "wmma fp16 pruned", false},
                       {75, "wmma fp16 pruned", false}, {80, "mma fp16 pruned", true},
                       {89, "mma fp16 pruned", true},   {90, "wgmma fp16 pruned", true},
                       {120, "mma fp16 pruned", true}};

TEST(InferencePlan, EachPresetIsOnePassAndOneHeadForEachMaximum) {
  for (const Architecture& architecture : {Architecture(), kDgcnn, kLearning3d}) {
    const Graph graph = preset(architecture);
    const Texts pools = architecture.transforms
                            ? Texts{"feat.stn.pool", "feat.fstn.pool", "feat.pool"}
                            : Texts{"feat.pool"};
    for (const Card& card : kCards) {
      const Plan plan = inference_plan(graph, Target::of_capability(card.capability));
      Texts expected;
      for (const std::string& pool : pools)
        expected.push_back(concat(pool, " point_mlp_max ", card.point_kernel));
      EXPECT_EQ(point_steps(plan), expected) << architecture.name << " " << card.capability;
      ASSERT_EQ(plan.steps.size(), 2 * pools.size());
      EXPECT_EQ(plan.steps.back().kernel, "head");
      EXPECT_EQ(plan.steps.back().tier == PointKernel::kMma, card.has_tensor_core_heads);
    }
    EXPECT_EQ(point_steps(inference_plan(graph, Target::of(Device::kCpu))).back(),
              "feat.pool point_mlp_max cpu fp32 pruned");
  }
}

TEST(InferencePlan, TheOptionsDecideTheKernel) {
  const Graph graph = preset({});
  const auto last_pass = [&](const KernelOptions& options) {
    return point_steps(inference_plan(graph, Target::of_capability(90, options))).back();
  };
  EXPECT_EQ(last_pass({Precision::kFp32}), "feat.pool point_mlp_max mma fp32 pruned");
  EXPECT_EQ(last_pass({Precision::kFp32, PointKernel::kFma}), "feat.pool point_mlp_max fma fp32");
  EXPECT_EQ(
      point_steps(inference_plan(graph, Target::of_capability(75, {Precision::kFp32}))).back(),
      "feat.pool point_mlp_max fma fp32");
  EXPECT_EQ(last_pass({Precision::kFp16, PointKernel::kWmma}),
            "feat.pool point_mlp_max wmma fp16 pruned");
  EXPECT_EQ(last_pass({Precision::kFp16, PointKernel::kAuto, Pruning::kNever}),
            "feat.pool point_mlp_max wgmma fp16");
  EXPECT_TRUE(fails_with("available: wmma fma", [] {
    Target::of_capability(70, {Precision::kFp16, PointKernel::kMma});
  }));
}

// The memory that a cloud takes decides the batch, and a second batch costs a tenth of a
// millisecond.
TEST(InferencePlan, AThousandStockCloudsAreOneBatch) {
  const Network network(preset({}), "logp", Target::of(Device::kCpu), point_inference_rules());
  EXPECT_GE(clouds_within_budget(network.info()), 1000);
  EXPECT_EQ(network.info().flops_per_point,
            2 * (3 * (64 * 128 + 128 * 1024) + 2 * 3 * 64 + 64 * 64));
}

TEST(InferencePlan, SaysWhyItDoesNotPrune) {
  EXPECT_TRUE(
      says(inference_plan(preset({}), Target::of_capability(61)), "only the tensor-core kernels"));
  EXPECT_TRUE(
      says(inference_plan(preset({}, 7), Target::of_capability(90)), "3 to 6 channels, not 7"));
  EXPECT_FALSE(says(inference_plan(preset({}), Target::of_capability(90)), "note"));
}

// The stock model, but for one layer of 256 channels in the encoder.
Graph with_one_wide_layer() {
  RandomWeights weights({3, {64, 128, 256}, {64, 64}, 10, true});
  for (const auto& tensor : RandomWeights({3, {64, 256, 256}, {64, 64}, 10, true}).tensors) {
    if (tensor.first.find("feat.conv") == 0 || tensor.first.find("feat.bn") == 0)
      weights.tensors[tensor.first] = tensor.second;
  }
  return load_pointnet(weights, Device::kCpu);
}

TEST(InferencePlan, FallsBackByLayer) {
  const Plan plan = inference_plan(with_one_wide_layer(), Target::of_capability(80));
  EXPECT_EQ(point_steps(plan),
            (Texts{"feat.stn.pool point_mlp_max mma fp16 pruned",
                   "feat.aligned_points plain transform fp32", "feat.relu1 folded linear fp32",
                   "feat.fstn.pool point_mlp_max mma fp16 pruned",
                   "feat.aligned_features plain transform fp32", "feat.relu2 half_linear mma fp16",
                   "feat.pool half_linear with a max epilogue mma fp16"}));
  EXPECT_TRUE(says(plan, "cannot take widths 3-64-256-256"));
}

TEST(InferencePlan, OnHopperAChainOfAnyWidthIsOneStep) {
  EXPECT_EQ(point_steps(inference_plan(with_one_wide_layer(), Target::of_capability(90))),
            (Texts{"feat.stn.pool point_mlp_max wgmma fp16 pruned",
                   "feat.fstn.pool point_mlp_max wgmma fp16 pruned",
                   "feat.pool mlp_chain with a max epilogue wgmma fp16"}));
}

TEST(InferencePlan, WithoutRulesEachNodeIsItsOwnPlainStep) {
  const Graph graph = preset({});
  const Plan plan(graph, {"logp"}, Mode::kInference, Target::of_capability(90), {});
  EXPECT_EQ(plan.steps.size(), graph.size() - 2U);  // All but the input and the dropout.
  for (const Step& step : plan.steps)
    EXPECT_EQ(step.kernel, concat("plain ", graph[step.output()].op->kind()));
}

TEST(InferencePlan, CoversOnlyWhatItsOutputsNeed) {
  const Plan plan(preset({}), {"feature_transform"}, Mode::kInference, Target::of_capability(90),
                  point_inference_rules());
  EXPECT_EQ(plan.steps.size(), 4U);
  EXPECT_TRUE(fails_with("no output named scores; it has: feature_transform features logp", [] {
    Plan(preset({}), {"scores"}, Mode::kInference, Target::of(Device::kCpu), {});
  }));
}

TEST(TrainingPlan, EachPresetsPointLayersComeFromMoments) {
  for (const Architecture& architecture : {Architecture(), kDgcnn, kLearning3d}) {
    const Graph graph = preset(architecture);
    for (const Card& card : kCards) {
      const Texts steps = point_steps(training_plan(graph, Target::of_capability(card.capability)));
      EXPECT_EQ(steps.size(), architecture.transforms ? 11U : 5U);
      for (const std::string& step : steps) {
        EXPECT_EQ(step.find("plain"), std::string::npos) << step;
        const bool prunes =
            card.capability == 90 && step.find("moment_norm_max") != std::string::npos;
        EXPECT_EQ(step.substr(step.rfind("fp")),
                  concat(card.capability >= 70 ? "fp16" : "fp32", prunes ? " pruned" : ""))
            << step << " " << card.capability;
      }
    }
  }
}

TEST(TrainingPlan, FallsBackByLayer) {
  const Plan plan = training_plan(with_one_wide_layer(), Target::of_capability(80));
  EXPECT_EQ(point_steps(plan),
            (Texts{"feat.stn.relu1 moment_norm fp16", "feat.stn.relu2 moment_norm fp16",
                   "feat.stn.pool moment_norm_max fp16", "feat.aligned_points point_transform fp32",
                   "feat.relu1 moment_norm fp32", "feat.fstn.relu1 moment_norm fp16",
                   "feat.fstn.relu2 moment_norm fp16", "feat.fstn.pool moment_norm_max fp16",
                   "feat.aligned_features point_transform fp32", "feat.relu2 moment_norm fp32",
                   "feat.pool moment_norm_max fp32"}));
  EXPECT_TRUE(says(plan, "cannot hold 256 channels"));
}

TEST(TrainingPlan, OnHopperALayerChainTakesWhatMomentsCannotRunInFp16) {
  EXPECT_EQ(point_steps(training_plan(with_one_wide_layer(), Target::of_capability(90))),
            (Texts{"feat.stn.relu1 moment_norm fp16", "feat.stn.relu2 moment_norm fp16",
                   "feat.stn.pool moment_norm_max fp16", "feat.aligned_points point_transform fp16",
                   "feat.relu1 moment_norm fp16", "feat.fstn.relu1 moment_norm fp16",
                   "feat.fstn.relu2 moment_norm fp16", "feat.fstn.pool moment_norm_max fp16",
                   "feat.aligned_features point_transform fp16",
                   "feat.relu2 layer_chain wgmma fp16", "feat.pool moment_norm_max fp32"}));
}

TEST(Plans, ANetworkThatIsNoPointNetGetsTheRulesThatFitIt) {
  const Graph graph = residual_point_mlp(Scope(), 32, 3, Device::kCpu);
  const Plan inference = inference_plan(graph, Target::of_capability(80));
  EXPECT_EQ(point_steps(inference)[1], "block1.bn1 half_linear mma fp16");
  EXPECT_TRUE(says(inference, "point_mlp_max needs a plain chain"));
  EXPECT_EQ(point_steps(training_plan(graph, Target::of_capability(80)))[1],
            "block1.bn1 moment_norm fp32");
}

}  // namespace
}  // namespace onecu
