#include "graph/rules/point_mlp_max.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/newest_arch.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/transform.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/queued_heads.h"
#include "graph/rules/sorted_points.h"
#include "ops/point_mlp.h"

#if ONECU_NEWEST_ARCH >= 80
#include "ops/points/split_point_mlp.h"
#endif

namespace onecu {
namespace {

struct PointChain {
  std::vector<DenseBlock> blocks;
  std::vector<int> transformed;  // The blocks whose input a transform multiplies.
  std::vector<int> matrices;     // The values that hold those transforms.
  std::vector<int> nodes;
  int start = -1;  // The value that the chain reads.

  std::vector<Affine> folded_layers() const {
    std::vector<Affine> layers(blocks.size());
    for (size_t i = 0; i < layers.size(); ++i) layers[i] = blocks[i].folded();
    return layers;
  }

  PointMlpWidths widths() const {
    PointMlpWidths widths{blocks[0].in()};
    for (const DenseBlock& block : blocks) widths.push_back(block.out());
    return widths;
  }
};

enum class PooledResult { kMaxima, kWinners };

class PointMlpMaxKernel : public Kernel {
 public:
  PointMlpMaxKernel(const PointChain& chain, PointKernel tier, Pruning pruning, PooledResult result)
      : mlp_(chain.folded_layers(), chain.blocks.back().activation, tier, precision_of(tier)),
        transformed_(chain.transformed),
        pruning_(pruning),
        result_(result) {}

  bool holds_work_back() const override { return true; }

  Operand forward(const Call& call) const override {
    // Another chain of the run may prune although this one cannot.
    const PointBatch unsorted(call.clouds, Pruning::kNever);
    const PointBatch& batch = pruning_ == Pruning::kNever
                                  ? unsorted
                                  : call.states.get<SortedPoints>(call.clouds, pruning_).batch;
    std::vector<LayerTransform> folds(transformed_.size());
    for (size_t i = 0; i < folds.size(); ++i) folds[i] = {transformed_[i], call[i + 1]};
    HeadQueue& steps = QueuedHeads::of(call, mlp_.kernel());
#if ONECU_NEWEST_ARCH >= 80
    if (result_ == PooledResult::kWinners) return mlp_.argmax_over(batch, folds, steps);
#endif
    return mlp_.max_over(batch, folds, steps);
  }

 private:
  PointMlp mlp_;
  std::vector<int> transformed_;
  Pruning pruning_;
  PooledResult result_;
};

#if ONECU_NEWEST_ARCH >= 80
class SplitPointMlpKernel : public Kernel {
 public:
  SplitPointMlpKernel(const PointChain& chain, Pruning pruning)
      : mlp_(chain.folded_layers(), chain.blocks.back().activation),
        transformed_(chain.transformed),
        pruning_(pruning) {}

  Operand forward(const Call& call) const override {
    std::vector<LayerTransform> folds(transformed_.size());
    for (size_t i = 0; i < folds.size(); ++i) folds[i] = {transformed_[i], call[i + 1]};
    return mlp_.max_over(call.states.get<SortedPoints>(call.clouds, pruning_).batch, folds);
  }

 private:
  SplitPointMlp mlp_;
  std::vector<int> transformed_;
  Pruning pruning_;
};
#endif

// The longest chain that the kernel's form allows: a ReLU after each block but the last, and no
// transform before the last.
PointChain point_chain_ending_at(const Site& site, int value) {
  PointChain chain;
  for (;;) {
    const DenseBlock block = DenseBlock::ending_at(site, value);
    const bool is_last = chain.blocks.empty();
    if (!block.found() || (!is_last && block.activation != Activation::kRelu)) break;
    chain.blocks.insert(chain.blocks.begin(), block);
    chain.nodes.insert(chain.nodes.begin(), block.nodes.begin(), block.nodes.end());
    for (int& later : chain.transformed) ++later;
    value = block.input;
    if (is_last || site.graph.op<TransformOp>(value) == nullptr) continue;
    chain.transformed.insert(chain.transformed.begin(), 0);
    chain.matrices.insert(chain.matrices.begin(), site.graph[value].inputs[1]);
    chain.nodes.insert(chain.nodes.begin(), value);
    value = site.graph[value].inputs[0];
  }
  chain.start = value;
  return chain;
}

// kAuto, with a note, if none of the target's precision runs the chain.
PointKernel tier_for(const Site& site, const PointMlpWidths& widths) {
  const size_t depth = widths.size() - 1;
  if (depth < 2 || depth > kMaxPointLayers) {
    site.note("point_mlp_max takes 2 to ", kMaxPointLayers, " layers, not ", depth);
    return PointKernel::kAuto;
  }
  for (const PointKernel tier : site.target.tiers) {
    if (precision_of(tier) != precision_of(site.target.tier())) break;
    if (kernel_runs(tier, widths)) return tier;
  }
  site.note("point_mlp_max cannot take widths ", widths_text(widths),
            " on tensor cores: it needs two hidden layers or more, of at most ", kNarrowWidth,
            " channels, and ", kWideWidth, " for the last of them");
  return PointKernel::kAuto;
}

#if ONECU_NEWEST_ARCH >= 80
// Whether tensor cores can stand in for the fma kernel, unless that was asked for by name.
bool splits_operands(const Site& site, const PointMlpWidths& widths) {
  return site.target.options.kernel == PointKernel::kAuto &&
         SplitPointMlp::runs(widths, site.target.gpu);
}
#endif

bool prunes(const Site& site, PointKernel tier, int64_t channels) {
  if (site.target.options.pruning == Pruning::kNever) return false;
  if (!can_prune(tier)) {
    site.note("not pruned: on a GPU, only the tensor-core kernels prune");
  } else if (tier != PointKernel::kCpu && !can_sort(channels)) {
    site.note("not pruned: that needs ", kLeastTileChannels, " to ", kMostTileChannels,
              " channels, not ", channels);
  } else {
    return true;
  }
  return false;
}

Step point_mlp_step(const Site& site, PooledResult result) {
  if (site.graph.op<CloudMaxOp>(site.value) == nullptr) return {};
  const PointChain chain = point_chain_ending_at(site, site.graph[site.value].inputs[0]);
  if (chain.blocks.empty() || chain.start != site.graph.points_input()) {
    site.note("point_mlp_max needs a plain chain of layers from the points, and cannot pass ",
              node_name(site.graph, chain.start));
    return {};
  }
  const PointMlpWidths widths = chain.widths();
  PointKernel tier = tier_for(site, widths);
  if (tier == PointKernel::kAuto) return {};

  Step step;
  step.precision = precision_of(tier);
#if ONECU_NEWEST_ARCH >= 80
  const bool splits = tier == PointKernel::kFma && splits_operands(site, widths);
  if (splits) tier = PointKernel::kMma, step.operands = "fp16x3";
#endif
  step.nodes = chain.nodes;
  step.nodes.push_back(site.value);
  step.inputs = chain.matrices;
  step.inputs.insert(step.inputs.begin(), chain.start);
  step.kernel = result == PooledResult::kMaxima ? "point_mlp_max" : "point_mlp_argmax";
  step.tier = tier;
  step.prunes = prunes(site, tier, widths[0]);
  step.takes_whole_batch = true;
  // A folded weight is held twice: as it is, and padded for the kernel.
  for (const int layer : chain.transformed) {
    step.scratch_floats_per_sample +=
        2 * round_up(widths[layer], 8) * round_up(widths[layer + 1], kWideWidth);
  }
  const Pruning pruning = step.prunes ? site.target.options.pruning : Pruning::kNever;
  step.make_kernel = [=] {
    return std::make_shared<PointMlpMaxKernel>(chain, tier, pruning, result);
  };
#if ONECU_NEWEST_ARCH >= 80
  if (splits) {
    // Those weights are held once more, split. Each cloud also has a first layer, biases and
    // maxima.
    step.scratch_floats_per_sample +=
        step.scratch_floats_per_sample / 2 + widths[0] * kNarrowWidth +
        static_cast<int64_t>(widths.size()) * kWideWidth + widths.back();
    step.make_kernel = [=] { return std::make_shared<SplitPointMlpKernel>(chain, pruning); };
  }
#endif
  return step;
}

}  // namespace

Step point_mlp_max_rule(const Site& site) { return point_mlp_step(site, PooledResult::kMaxima); }

Step point_mlp_argmax_rule(const Site& site) {
  if (!site.is_output) return {};
  Step step = point_mlp_step(site, PooledResult::kWinners);
  return has_mma(step.tier) && step.precision == Precision::kFp16 ? step : Step();
}

}  // namespace onecu
