#include "graph/rules/mlp_step.h"

#include <memory>
#include <utility>
#include <vector>

#include "graph/gathered_rows.h"
#include "graph/nodes/unscaled_dropout.h"
#include "graph/rules/dense_block.h"
#include "graph/squared_error.h"
#include "graph/whole_step.h"
#include "ops/training/fused_mlp.h"

namespace onecu {
namespace {

struct MlpLayerPattern {
  const LinearOp* linear;
  const UnscaledDropoutOp* dropout;  // Of its input; may be null.
};

class MlpStepKernel : public WholeStepKernel {
 public:
  MlpStepKernel(std::vector<MlpLayerPattern> layers, bool split)
      : layers_(std::move(layers)), fused_(views(), split) {}

  bool takes(const Work& work) const override {
    if (dynamic_cast<const SquaredError*>(&work.criterion) == nullptr ||
        work.inputs.per_sample.size() != 1)
      return false;
    const auto* inputs = work.inputs.per_sample[0].packed<GatheredRows>();
    const auto* targets = work.targets.values.packed<GatheredRows>();
    if ((inputs == nullptr) != (targets == nullptr) ||
        (inputs != nullptr && inputs->rows.data() != targets->rows.data()))
      return false;
    // The plain ops explain a batch that does not fit.
    const MlpBatch batch = batch_of(work);
    const int64_t rows = batch.inputs.size(0);
    return batch.inputs.shape() == Shape{rows, layers_.front().linear->layer.in_features()} &&
           batch.targets.shape() == Shape{rows, layers_.back().linear->layer.out_features()} &&
           batch.inputs.device() == Device::kCuda && batch.targets.device() == Device::kCuda &&
           (!batch.rows.defined() || batch.rows.device() == Device::kCuda) && fused_.takes(batch);
  }

  void write_gradients(const Work& work,
                       const std::function<void(const float*)>& complete_from) const override {
    fused_.write_gradients(batch_of(work), masks_of(work), [&](size_t layer) {
      complete_from(layers_[layer].linear->layer.weight_gradient.data());
    });
  }

  void update_weights(const Work& work, const OptimizerStep& optimizer) const override {
    fused_.update_weights(batch_of(work), masks_of(work), optimizer);
  }

 private:
  std::vector<FusedMlp::Layer> views() const {
    std::vector<FusedMlp::Layer> views;
    for (const MlpLayerPattern& pattern : layers_) {
      const Linear& layer = pattern.linear->layer;
      views.push_back({{layer.weight, layer.bias}, {layer.weight_gradient, layer.bias_gradient}});
    }
    return views;
  }

  static MlpBatch batch_of(const Work& work) {
    const float scale = static_cast<const SquaredError&>(work.criterion).scale;
    const Operand &x = work.inputs.per_sample[0], &y = work.targets.values;
    const auto* gathered = x.packed<GatheredRows>();
    if (gathered == nullptr) return {x.plain(), y.plain(), {}, scale};
    return {gathered->table, y.packed<GatheredRows>()->table, gathered->rows, scale};
  }

  std::vector<DropoutMask> masks_of(const Work& work) const {
    std::vector<DropoutMask> masks(layers_.size());
    for (size_t i = 0; i < masks.size(); ++i) {
      if (layers_[i].dropout != nullptr)
        masks[i] = layers_[i].dropout->mask_of({work.noise, 0, work.inputs.first_sample});
    }
    return masks;
  }

  std::vector<MlpLayerPattern> layers_;
  FusedMlp fused_;
};

Step mlp_step(const Site& site, bool split) {
  const Graph& graph = site.graph;
  if (!site.is_output || site.target.device != Device::kCuda) return {};
  Step step;
  std::vector<MlpLayerPattern> layers;
  int value = site.value;
  while (graph[value].op) {
    const DenseBlock block = DenseBlock::ending_at(site, value);
    const Activation expected = layers.empty() ? Activation::kNone : Activation::kRelu;
    if (!block.found() || block.norm != nullptr || block.activation != expected ||
        !site.has_one_reader(value))
      return {};
    step.nodes.insert(step.nodes.begin(), block.nodes.begin(), block.nodes.end());
    value = block.input;
    layers.insert(layers.begin(), {block.linear, graph.op<UnscaledDropoutOp>(value)});
    if (layers[0].dropout == nullptr) continue;
    if (!site.has_one_reader(value)) return {};
    step.nodes.insert(step.nodes.begin(), value);
    value = graph[value].inputs[0];
  }
  if (!graph[value].type.per_sample()) return {};
  if (site.target.gpu.code_capability < 80 || layers.size() > kMostFusedLayers) {
    site.note("mlp_step needs sm_80 or later, and at most ", kMostFusedLayers, " layers");
    return {};
  }
  step.inputs = {value};
  step.kernel = "mlp_step";
  step.operands = split ? "tf32 with a bf16 remainder" : "tf32";
  step.make_kernel = [layers, split] { return std::make_shared<MlpStepKernel>(layers, split); };
  return step;
}

}  // namespace

Step mlp_step_rule(const Site& site) { return mlp_step(site, true); }

Step mlp_step_tf32_rule(const Site& site) { return mlp_step(site, false); }

}  // namespace onecu
