// The pattern that most rules start from: a linear layer, with the BatchNorm and the ReLU after it,
// either of which may be absent.
#pragma once

#include <vector>

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/relu.h"
#include "graph/plan.h"

namespace onecu {

struct DenseBlock {
  // The block whose last node makes `value`. Nothing outside it reads the values inside it.
  static DenseBlock ending_at(const Site& site, int value) {
    const Graph& graph = site.graph;
    DenseBlock block;
    const auto take = [&] {
      block.nodes.insert(block.nodes.begin(), value);
      value = graph[value].inputs[0];
      return site.has_one_reader(value);
    };
    if (graph.op<ReluOp>(value) != nullptr) {
      block.activation = Activation::kRelu;
      if (!take()) return {};
    }
    block.norm = graph.op<BatchNormOp>(value);
    if (block.norm != nullptr && !take()) return {};
    block.linear = graph.op<LinearOp>(value);
    if (!block.found()) return {};
    take();
    block.input = value;
    return block;
  }

  bool found() const { return linear != nullptr; }
  int64_t in() const { return linear->layer.in_features(); }
  int64_t out() const { return linear->layer.out_features(); }

  // For inference: the layer and its BatchNorm as one map. Without a BatchNorm, it is no copy.
  Affine folded() const {
    return norm != nullptr ? fold_batch_norm(linear->affine(), norm->layer.parameters)
                           : linear->affine();
  }

  // A step that covers just this block.
  Step step(const char* kernel) const {
    Step step;
    step.nodes = nodes;
    step.inputs = {input};
    step.kernel = kernel;
    return step;
  }

  const LinearOp* linear = nullptr;
  const BatchNormOp* norm = nullptr;
  Activation activation = Activation::kNone;
  int input = -1;
  std::vector<int> nodes;
};

}  // namespace onecu
