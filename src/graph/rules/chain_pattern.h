// Finds the longest chain of layers that ends at a value, for the mlp_chain rule.
//
// A layer is a linear map, then a BatchNorm or a LayerNorm, then an activation; the last two may be
// absent. Linearity lets it read through the nodes before it, which are then never computed:
//
//   - A `cat` becomes one term for each of its inputs.
//   - An `expand` becomes a bias for each cloud.
//   - A BatchNorm, or a layer without an activation, is multiplied into the weights.
//   - A `transform` is folded into each cloud's own weights.
//   - A `gather` or an `interpolate` is done by the kernel, after the product if that is cheaper.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/plan.h"
#include "ops/points/mlp_chain.h"

namespace onecu {

// Planning touches no device, so weights are only described, and computed when the kernel is made.
using LazyTensor = std::function<Tensor()>;

// One addend of a layer: a value, times a weight [out, the value's width].
struct ChainTerm {
  int value;
  LazyTensor weight;
  int gather = -1;  // The node that gathers the value's rows first, if any.
};

struct ChainLayerPattern {
  int64_t out = 0;
  std::vector<ChainTerm> row_terms;
  std::vector<ChainTerm> group_terms;  // Of values with a row for each sample.
  std::vector<LazyTensor> biases;
  int matrices = -1;  // The value that transforms the only row term, if any.
  int layer_norm = -1;
  ChainActivation activation;
  std::vector<int> nodes;
};

struct ChainPattern {
  // It has no layers if none ends at `value`. The chain's groups are runs of `group_size` rows, or
  // with 0 each sample's rows. Only the former can be gathered, and only the latter expanded.
  static ChainPattern ending_at(const Site& site, int value, int64_t group_size);

  // In order, each once.
  std::vector<int> nodes() const;
  // What it reads, with the first layer's row terms first.
  std::vector<int> inputs(const Graph& graph) const;
  std::vector<int> group_values() const;
  std::vector<ChainLayer> make_layers(const Graph& graph) const;

  std::vector<ChainLayerPattern> layers;
  std::vector<ChainPart> parts;  // One for each row term of the first layer.
  RowSpace rows;
  int64_t group_size = 0;
  int gather = -1;  // One of the gathers, which all have the same indices.
  // A chain that computes one term of the first layer, as an addend. That is done if the layer has
  // too many inputs, or if the term is gathered or interpolated, since its source has fewer rows.
  std::shared_ptr<const ChainPattern> branch;
  int branch_mover = -1;  // The node that gathers or interpolates the branch's rows, if any.
};

}  // namespace onecu
