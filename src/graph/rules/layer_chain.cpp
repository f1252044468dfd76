#include "graph/rules/layer_chain.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/nodes/cat.h"
#include "graph/nodes/dropout.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/frozen_batch_norm.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/moment_norm.h"
#include "ops/training/layer_chain.h"

namespace onecu {
namespace {

bool depends_on_a_parameter(const Graph& graph, int value) {
  std::vector<bool> leads_to_it(value + 1);
  leads_to_it[value] = true;
  ParameterList list;
  for (; value >= 0 && list.items.empty(); --value) {
    if (!leads_to_it[value] || !graph[value].op) continue;
    graph[value].op->list_parameters(list, "");
    for (const int input : graph[value].inputs) leads_to_it[input] = true;
  }
  return !list.items.empty();
}

// Some columns of the first layer's input.
struct TrainedSource {
  const GatherOp* gather = nullptr;  // At most one of these three.
  const InterpolateOp* interpolate = nullptr;
  const ExpandOp* expand = nullptr;
  size_t first_input = 0, inputs = 1;  // Among the step's.
  bool needs_gradient = false;
};

// A DenseBlock, whose BatchNorm may also be a frozen one.
struct TrainedBlock : DenseBlock {
  static TrainedBlock ending_at(const Site& site, int value) {
    const Graph& graph = site.graph;
    const bool has_relu = graph.op<ReluOp>(value) != nullptr;
    const int norm = has_relu ? graph[value].inputs[0] : value;
    TrainedBlock block;
    block.name = graph[value].name;
    block.frozen_norm = graph.op<FrozenBatchNormOp>(norm);
    if (block.frozen_norm == nullptr) {
      static_cast<DenseBlock&>(block) = DenseBlock::ending_at(site, value);
      return block;
    }
    const int linear = graph[norm].inputs[0];
    if (graph.op<LinearOp>(linear) == nullptr || !site.has_one_reader(linear) ||
        (has_relu && !site.has_one_reader(norm)))
      return {};
    static_cast<DenseBlock&>(block) = DenseBlock::ending_at(site, linear);
    block.nodes.push_back(norm);
    if (has_relu) block.nodes.push_back(value), block.activation = Activation::kRelu;
    return block;
  }

  bool has_norm() const { return norm != nullptr || frozen_norm != nullptr; }

  TrainedLayer layer() const {
    const Linear& own = linear->layer;
    TrainedLayer layer{linear->affine(), {own.weight_gradient, own.bias_gradient},
                       nullptr,          nullptr,
                       activation,       nullptr};
    if (frozen_norm != nullptr) layer.norm = &frozen_norm->parameters();
    if (norm != nullptr)
      layer.norm = &norm->layer.parameters, layer.norm_gradients = &norm->layer.gradients;
    return layer;
  }

  const FrozenBatchNormOp* frozen_norm = nullptr;
  std::string name;                    // Of its last node.
  const DropoutOp* dropout = nullptr;  // After that.
  std::string dropout_name;
};

struct TrainedChain {
  std::vector<TrainedSource> sources;
  std::vector<TrainedBlock> blocks;
  RowSpace rows;
  int64_t group_size = 0;
  std::string pool_name;
};

class LayerChainKernel : public Kernel {
 public:
  explicit LayerChainKernel(TrainedChain chain) : chain_(std::move(chain)) {
    for (const TrainedBlock& block : chain_.blocks) {
      layers_.push_back(block.layer());
      if (block.dropout == nullptr) continue;
      dropout_ = std::make_unique<ChainDropout>(block.dropout->probability());
      layers_.back().dropout = dropout_.get();
    }
  }

  bool draws_noise() const override { return dropout_ != nullptr; }
  void draw_noise(const Tensor& /*noise*/, const NoiseSource& source) const override {
    dropout_->set_key(DropoutOp::key_of(source));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    std::vector<InputPart> parts;
    std::vector<Backward> expansions(chain_.sources.size());
    parts.reserve(expansions.size());
    for (size_t i = 0; i < expansions.size(); ++i)
      parts.push_back(part_of(chain_.sources[i], call, expansions[i]));
    const auto pass = std::make_shared<const LayerChain>(
        layers_, std::move(parts), layout_of(call, chain_.rows), chain_.group_size);
    const Tensor y = pass->output();
    if (call.record.on()) record(*pass, call.record);
    return {y, [this, pass, expansions, count = call.inputs.size()](const Operand& dy) {
              const std::vector<Tensor> at_parts = pass->backward(dy.plain());
              Gradients gradients(count);
              for (size_t i = 0; i < at_parts.size(); ++i) {
                if (!at_parts[i].defined()) continue;
                gradients[chain_.sources[i].first_input] =
                    expansions[i] ? expansions[i](at_parts[i])[0] : at_parts[i];
              }
              return gradients;
            }};
  }

 private:
  // An expansion of narrow rows over many clouds runs as its plain op, and sets `expansion`.
  static InputPart part_of(const TrainedSource& source, const TrainingCall& call,
                           Backward& expansion) {
    const size_t first = source.first_input;
    InputPart part;
    part.values = call[first];
    part.needs_gradient = source.needs_gradient;
    if (source.gather != nullptr) {
      part.map = std::make_shared<RowMap>(source.gather->rows.map_of(call, first + 1));
      if (source.inputs == 3) part.centres = call[first + 2];
    } else if (source.interpolate != nullptr) {
      part.map = std::make_shared<RowMap>(source.interpolate->rows.map_of(call, first + 1));
      part.weights = call[first + 2];
    } else if (source.expand != nullptr && JoinedInput::gains_per_cloud(part.values)) {
      part.per_cloud = true;
    } else if (source.expand != nullptr) {
      const std::vector<int> input{call.inputs[first]};
      const Differentiable expanded = source.expand->forward_training(
          {{call.values, input, call.clouds, call.samples, call.states, {}}, call.record});
      part.values = expanded.y.plain();
      expansion = expanded.backward;
    }
    return part;
  }

  // The executor records the step's own output.
  void record(const LayerChain& pass, const Recorder& recorder) const {
    for (size_t i = 0; i < chain_.blocks.size(); ++i) {
      const TrainedBlock& block = chain_.blocks[i];
      if (i + 1 == chain_.blocks.size() && chain_.group_size == 0 && block.dropout == nullptr)
        break;
      const Tensor values = pass.activations(i);
      if (!block.name.empty()) recorder("", block.name.c_str(), values);
      if (block.dropout != nullptr)
        recorder(block.dropout_name, "mask", dropout_->mask(values.shape()));
    }
    if (!chain_.pool_name.empty()) recorder(chain_.pool_name, "rows", pass.winning_rows());
  }

  TrainedChain chain_;
  std::unique_ptr<ChainDropout> dropout_;
  std::vector<TrainedLayer> layers_;
};

// Finds the chain that ends at a site.
class ChainFinder {
 public:
  explicit ChainFinder(const Site& site) : site_(site), graph_(site.graph) {}

  Step find() {
    const int input = take_layers(take_maximum());
    const auto has_norm = [](const TrainedBlock& block) { return block.has_norm(); };
    if (std::none_of(chain_.blocks.begin(), chain_.blocks.end(), has_norm)) return {};
    chain_.rows = graph_[input].type.rows;
    for (const int part : split_concatenations(input)) take_source(part);
    std::sort(step_.nodes.begin(), step_.nodes.end());
    step_.kernel = "layer_chain";
    step_.tier = PointKernel::kWgmma;
    step_.precision = Precision::kFp16;
    step_.make_kernel = [chain = chain_] { return std::make_shared<LayerChainKernel>(chain); };
    return step_;
  }

 private:
  bool is_free(int value) const { return value == site_.value || site_.has_one_reader(value); }

  // Returns the value before it.
  int take_maximum() {
    const int value = site_.value;
    const auto* pool = graph_.op<GroupMaxOp>(value);
    if (pool == nullptr || !LayerChain::pools_groups_of(pool->size)) return value;
    chain_.group_size = pool->size;
    chain_.pool_name = graph_[value].name;
    step_.nodes.push_back(value);
    return graph_[value].inputs[0];
  }

  // A chain has one key for its noise, and finds its maxima before it could drop anything.
  bool may_take_dropout(int value) const {
    const auto* dropout = graph_.op<DropoutOp>(value);
    if (dropout == nullptr || dropout->probability() >= 1) return false;
    const int input = graph_[value].inputs[0];
    const auto drops = [](const TrainedBlock& block) { return block.dropout != nullptr; };
    return graph_.op<ReluOp>(input) != nullptr && site_.has_one_reader(input) &&
           std::none_of(chain_.blocks.begin(), chain_.blocks.end(), drops) &&
           (chain_.group_size == 0 || !chain_.blocks.empty());
  }

  // Returns the first layer's input.
  int take_layers(int value) {
    while (is_free(value) && !graph_[value].type.per_sample() &&
           chain_.blocks.size() < LayerChain::kMostLayers) {
      const bool drops = may_take_dropout(value);
      TrainedBlock block = TrainedBlock::ending_at(site_, drops ? graph_[value].inputs[0] : value);
      if (!block.found()) break;
      if (drops) {
        block.dropout = graph_.op<DropoutOp>(value);
        block.dropout_name = node_name(graph_, value);
        block.nodes.push_back(value);
      }
      if (std::max(block.in(), block.out()) > LayerChain::kWidestLayer) {
        site_.note("not layer_chain: it takes layers of up to ", int64_t{LayerChain::kWidestLayer},
                   " channels");
        break;
      }
      chain_.blocks.insert(chain_.blocks.begin(), block);
      step_.nodes.insert(step_.nodes.end(), block.nodes.begin(), block.nodes.end());
      value = block.input;
    }
    return value;
  }

  std::vector<int> split_concatenations(int input) {
    std::vector<int> parts{input};
    for (size_t i = 0; i < parts.size() && parts.size() < LayerChain::kMostParts;) {
      const int value = parts[i];
      if (graph_.op<CatOp>(value) == nullptr || !is_free(value)) {
        ++i;
        continue;
      }
      step_.nodes.push_back(value);
      parts.insert(parts.erase(parts.begin() + i), graph_[value].inputs.begin(),
                   graph_[value].inputs.end());
    }
    return parts;
  }

  void take_source(int value) {
    std::vector<int> inputs = graph_[value].inputs;
    TrainedSource source;
    if (is_free(value)) {
      source.expand = graph_.op<ExpandOp>(value);
      // The chain gives no gradient to centres or to weights.
      if (inputs.size() != 3 || !depends_on_a_parameter(graph_, inputs[2]))
        source.gather = graph_.op<GatherOp>(value);
      if (inputs.size() == 3 && graph_.op<InterpolationWeightsOp>(inputs[2]) != nullptr)
        source.interpolate = graph_.op<InterpolateOp>(value);
    }
    if (source.expand != nullptr || source.gather != nullptr || source.interpolate != nullptr) {
      step_.nodes.push_back(value);
    } else {
      inputs = {value};
    }
    source.first_input = step_.inputs.size(), source.inputs = inputs.size();
    source.needs_gradient = depends_on_a_parameter(graph_, inputs[0]);
    step_.inputs.insert(step_.inputs.end(), inputs.begin(), inputs.end());
    chain_.sources.push_back(source);
  }

  const Site& site_;
  const Graph& graph_;
  TrainedChain chain_;
  Step step_;
};

}  // namespace

Step layer_chain_rule(const Site& site) {
  if (site.target.tier() != PointKernel::kWgmma) return {};
  std::vector<std::string> unused_notes;
  const Site same{site.graph,   site.target,        site.value,  site.is_output,
                  site.readers, site.reader_counts, unused_notes};
  if (moment_norm_rule(same).precision == Precision::kFp16) return {};
  return ChainFinder(site).find();
}

}  // namespace onecu
