#include "graph/rules/chain_pattern.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "graph/nodes/cat.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/layer_norm.h"
#include "graph/nodes/pointwise.h"
#include "graph/nodes/transform.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/raw_input.h"
#include "ops/matmul.h"

namespace onecu {
namespace {

// kNone if the node is no activation that the kernel has.
ChainActivation chain_activation_at(const Graph& graph, int value) {
  if (graph.op<ReluOp>(value) != nullptr) return {ChainActivation::kRelu};
  const auto* op = graph.op<PointwiseOp>(value);
  if (op == nullptr) return {};
  using F = PointwiseFunction;
  const std::pair<F, ChainActivation::Kind> kinds[] = {{F::kLeakyRelu, ChainActivation::kLeakyRelu},
                                                       {F::kClamp, ChainActivation::kClamp},
                                                       {F::kElu, ChainActivation::kElu},
                                                       {F::kTanh, ChainActivation::kTanh},
                                                       {F::kSigmoid, ChainActivation::kSigmoid},
                                                       {F::kSilu, ChainActivation::kSilu},
                                                       {F::kGelu, ChainActivation::kGelu},
                                                       {F::kGeluTanh, ChainActivation::kGeluTanh}};
  for (const auto& kind : kinds) {
    if (kind.first == op->function.function) return {kind.second, op->function.a, op->function.b};
  }
  return {};
}

void append_once(std::vector<int>& list, int value) {
  if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
}

class ChainMatcher {
 public:
  ChainMatcher(const Site& site, RowSpace rows, int64_t group_size)
      : site_(site), graph_(site.graph), rows_(rows), group_size_(group_size) {}

  // The layer whose last node makes `value`. Its `out` is 0 if there is none.
  ChainLayerPattern layer_ending_at(int value) const {
    ChainLayerPattern layer;
    const auto take = [&] {
      layer.nodes.push_back(value);
      value = graph_[value].inputs[0];
      return may_cover(value);
    };
    layer.activation = chain_activation_at(graph_, value);
    if (layer.activation.kind != ChainActivation::kNone && !take()) return {};
    if (graph_.op<LayerNormOp>(value) != nullptr) {
      layer.layer_norm = value;
      if (!take()) return {};
    }
    const DenseBlock block = linear_block_at(value);
    if (!block.found()) return {};
    layer.out = block.out();
    layer.nodes.insert(layer.nodes.end(), block.nodes.begin(), block.nodes.end());
    layer.biases = {[block] { return block.folded().bias; }};
    add_terms(layer, block.input, [block] { return block.folded().weight; });
    fold_transform(layer);
    return layer;
  }

  // Puts layers before `last` for as long as the kernel can hold them.
  ChainPattern chain_before(ChainLayerPattern last) const {
    ChainPattern chain;
    chain.rows = rows_, chain.group_size = group_size_;
    for (ChainLayerPattern layer = std::move(last); layer.out > 0 && prepend(chain, layer);) {
      if (layer.row_terms.size() != 1 || chain.branch || chain.gather >= 0) break;
      const int input = layer.row_terms[0].value;
      if (!may_cover(input) || chain.layers.size() == kChainMaxLayers) break;
      layer = layer_ending_at(input);
    }
    return chain;
  }

 private:
  // A value for each point is never kept, so another reader would mostly compute it again anyway.
  bool may_cover(int value) const {
    return site_.has_one_reader(value) || graph_[value].type.per_point();
  }

  DenseBlock linear_block_at(int value) const {
    return graph_.op<ReluOp>(value) != nullptr ? DenseBlock() : DenseBlock::ending_at(site_, value);
  }

  static void add_term(std::vector<ChainTerm>& terms, int value, const LazyTensor& weight) {
    for (ChainTerm& term : terms) {
      if (term.value != value) continue;
      term.weight = [earlier = term.weight, weight] { return add(earlier(), weight()); };
      return;
    }
    terms.push_back({value, weight});
  }

  // For a `weight` that reads the result of `inner`, which itself reads `input`.
  void add_terms_through(ChainLayerPattern& layer, int input, const LazyTensor& weight,
                         const std::function<Affine()>& inner) const {
    layer.biases.emplace_back(
        [=] { return matmul(weight(), inner().bias.unsqueeze(1)).flatten(); });
    add_terms(layer, input, [=] { return matmul(weight(), inner().weight); });
  }

  void add_terms(ChainLayerPattern& layer, int value, const LazyTensor& weight) const {
    const std::vector<int>& inputs = graph_[value].inputs;
    const int64_t width = graph_[value].type.width();
    const DenseBlock block = may_cover(value) ? linear_block_at(value) : DenseBlock();
    const auto* norm = graph_.op<BatchNormOp>(value);
    if (graph_.op<CatOp>(value) != nullptr) {
      const int64_t left = graph_[inputs[0]].type.width();
      add_terms(layer, inputs[0], [=] { return take_columns(weight(), 0, left); });
      add_terms(layer, inputs[1], [=] { return take_columns(weight(), left, width - left); });
    } else if (graph_.op<ExpandOp>(value) != nullptr && groups_are_samples()) {
      add_term(layer.group_terms, inputs[0], weight);
    } else if (block.found() && block.in() * layer.out <= width * (block.in() + layer.out)) {
      // Past a bottleneck, the product of the two weights would cost more than both of them.
      add_terms_through(layer, block.input, weight, [block] { return block.folded(); });
      layer.nodes.insert(layer.nodes.end(), block.nodes.begin(), block.nodes.end());
    } else if (norm != nullptr && !block.found() && width <= kChainMaxInputs) {
      add_terms_through(layer, inputs[0], weight, [norm, width, device = graph_.device()] {
        return fold_batch_norm({identity({width, width}, device), zeros({width}, device)},
                               norm->layer.parameters);
      });
    } else {
      return add_term(layer.row_terms, value, weight);
    }
    layer.nodes.push_back(value);
  }

  void fold_transform(ChainLayerPattern& layer) const {
    if (layer.row_terms.size() != 1 || !groups_are_samples()) return;
    int& value = layer.row_terms[0].value;
    if (graph_.op<TransformOp>(value) == nullptr) return;
    layer.nodes.push_back(value);
    layer.matrices = graph_[value].inputs[1];
    value = graph_[value].inputs[0];
  }

  std::vector<ChainPart> parts_of(const ChainLayerPattern& layer) const {
    std::vector<ChainPart> parts;
    for (const ChainTerm& term : layer.row_terms) {
      parts.push_back({graph_[term.value].type.width(), is_raw_input(graph_, term.value)
                                                            ? ChainEncoding::kSplit
                                                            : ChainEncoding::kRounded});
    }
    return parts;
  }

  // Lets the loader do the gathers that make the chain's own groups. Returns one of them, or -1.
  int take_gathers(ChainLayerPattern& layer) const {
    int taken = -1;
    for (ChainTerm& term : layer.row_terms) {
      const auto* op = graph_.op<GatherOp>(term.value);
      if (op == nullptr) continue;
      const std::vector<int>& inputs = graph_[term.value].inputs;
      const bool has_centres = inputs.size() == 3;
      if (graph_[inputs[1]].type.width() != group_size_ ||
          (has_centres && !is_raw_input(graph_, inputs[0])))
        continue;
      if (taken >= 0 && (graph_[taken].inputs[1] != inputs[1] ||
                         graph_.op<GatherOp>(taken)->rows.source != op->rows.source))
        continue;
      layer.nodes.push_back(taken = term.gather = term.value);
      term.value = inputs[0];
    }
    return taken;
  }

  // The chain that multiplies `value` by `weight`. It reads a cat's inputs in place if it can.
  ChainPattern product_of(int value, const LazyTensor& weight, int64_t out) const {
    ChainLayerPattern product;
    product.out = out;
    if (graph_.op<CatOp>(value) != nullptr) add_terms(product, value, weight);
    if (product.row_terms.empty() || !chain_takes(parts_of(product))) {
      product = {};
      product.out = out;
      product.row_terms = {{value, weight}};
    }
    return chain_before(product);
  }

  // Takes a term out of the layer, if a branch had better compute it.
  void split_off_branch(ChainPattern& chain, ChainLayerPattern& layer) const {
    std::vector<ChainTerm>& terms = layer.row_terms;
    if (terms.empty() || layer.layer_norm >= 0) return;
    const auto interpolates = [&](const ChainTerm& term) {
      return term.gather < 0 && graph_.op<InterpolateOp>(term.value) != nullptr;
    };
    const auto rank = [&](const ChainTerm& term) {
      return std::make_tuple(!is_raw_input(graph_, term.value),
                             term.gather >= 0 || interpolates(term),
                             graph_[term.value].type.width());
    };
    const auto term =
        std::max_element(terms.begin(), terms.end(),
                         [&](const ChainTerm& a, const ChainTerm& b) { return rank(a) < rank(b); });
    const int mover = interpolates(*term) ? term->value : term->gather;
    const int source = mover >= 0 ? graph_[mover].inputs[0] : term->value;
    if (is_raw_input(graph_, source) || layer.matrices >= 0 ||
        (mover < 0 && (terms.size() < 2 || chain_takes(parts_of(layer)))))
      return;
    const ChainPattern branch = ChainMatcher(site_, graph_[source].type.rows, 0)
                                    .product_of(source, term->weight, layer.out);
    if (branch.layers.empty()) return;
    if (interpolates(*term)) layer.nodes.push_back(mover);
    terms.erase(term);
    chain.branch = std::make_shared<const ChainPattern>(branch);
    chain.branch_mover = mover;
  }

  // Makes `layer` the chain's first, or returns false if the kernel has no room for its inputs.
  bool prepend(ChainPattern& chain, ChainLayerPattern& layer) const {
    ChainPattern longer = chain;
    longer.gather = take_gathers(layer);
    split_off_branch(longer, layer);
    longer.parts = parts_of(layer);
    if (!chain_takes(longer.parts) || (longer.parts.empty() && !longer.branch)) return false;
    longer.layers.insert(longer.layers.begin(), layer);
    chain = longer;
    return true;
  }

  bool groups_are_samples() const {
    return group_size_ == 0 && (rows_ == RowSpace::kPoints || rows_.unit == RowSpace::kSamples);
  }

  const Site& site_;
  const Graph& graph_;
  const RowSpace rows_;
  const int64_t group_size_;
};

}  // namespace

ChainPattern ChainPattern::ending_at(const Site& site, int value, int64_t group_size) {
  const ChainMatcher matcher(site, site.graph[value].type.rows, group_size);
  return matcher.chain_before(matcher.layer_ending_at(value));
}

std::vector<int> ChainPattern::nodes() const {
  std::vector<int> all = branch ? branch->nodes() : std::vector<int>();
  for (const ChainLayerPattern& layer : layers) {
    for (const int node : layer.nodes) append_once(all, node);
  }
  std::sort(all.begin(), all.end());
  return all;
}

std::vector<int> ChainPattern::group_values() const {
  std::vector<int> values;
  for (const ChainLayerPattern& layer : layers) {
    for (const ChainTerm& term : layer.group_terms) append_once(values, term.value);
  }
  return values;
}

std::vector<int> ChainPattern::inputs(const Graph& graph) const {
  std::vector<int> values;
  for (const ChainTerm& term : layers[0].row_terms) {
    append_once(values, term.value);
    for (const int input : term.gather >= 0 ? graph[term.gather].inputs : std::vector<int>())
      append_once(values, input);
  }
  for (size_t i = 1; branch_mover >= 0 && i < graph[branch_mover].inputs.size(); ++i)
    append_once(values, graph[branch_mover].inputs[i]);
  for (const int value : group_values()) append_once(values, value);
  for (const ChainLayerPattern& layer : layers) {
    if (layer.matrices >= 0) append_once(values, layer.matrices);
  }
  for (const int value : branch ? branch->inputs(graph) : std::vector<int>())
    append_once(values, value);
  return values;
}

std::vector<ChainLayer> ChainPattern::make_layers(const Graph& graph) const {
  const auto append_columns = [](Tensor& to, const Tensor& more) {
    to = to.defined() ? cat_columns(to, more) : more;
  };
  std::vector<ChainLayer> result;
  for (const ChainLayerPattern& pattern : layers) {
    ChainLayer layer;
    if (pattern.row_terms.empty()) layer.affine.weight = Tensor({pattern.out, 0}, graph.device());
    for (const ChainTerm& term : pattern.row_terms)
      append_columns(layer.affine.weight, term.weight());
    layer.affine.bias = zeros({pattern.out}, graph.device());
    for (const LazyTensor& bias : pattern.biases) add_(layer.affine.bias, bias());
    for (const int value : pattern.group_terms.empty() ? std::vector<int>() : group_values()) {
      Tensor weight = zeros({pattern.out, graph[value].type.width()}, graph.device());
      for (const ChainTerm& term : pattern.group_terms) {
        if (term.value == value) weight = term.weight();
      }
      append_columns(layer.group_weight, weight);
    }
    if (pattern.matrices >= 0) layer.transform_size = graph[pattern.matrices].type.row[0];
    if (pattern.layer_norm >= 0) {
      const LayerNormOp& norm = *graph.op<LayerNormOp>(pattern.layer_norm);
      layer.norm_weight = norm.weight, layer.norm_bias = norm.bias, layer.epsilon = norm.epsilon;
    }
    layer.activation = pattern.activation;
    result.push_back(layer);
  }
  return result;
}

}  // namespace onecu
