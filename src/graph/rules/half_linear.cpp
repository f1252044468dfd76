#include "graph/rules/half_linear.h"

#include <memory>

#include "graph/nodes/cat.h"
#include "graph/nodes/cloud_max.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/packed_half_matrix.h"
#include "graph/rules/raw_input.h"

namespace onecu {
namespace {

class HalfLinearKernel : public Kernel {
 public:
  HalfLinearKernel(const DenseBlock& block, PointKernel tier, bool gives_half)
      : layer_(block.folded(), block.activation, tier), gives_half_(gives_half) {}

  Operand forward(const Call& call) const override {
    if (!gives_half_) return layer_.forward(input_of(call));
    return packed_operand<PackedHalfMatrix>(layer_.forward_half(input_of(call)));
  }

  float pool_start() const override { return -INFINITY; }
  void pool(const Call& call, const Tensor& pooled) const override {
    layer_.raise_to_cloud_max(pooled, input_of(call), call.clouds);
  }

 private:
  static HalfMatrix input_of(const Call& call) {
    const auto* packed = call.operand(0).packed<PackedHalfMatrix>();
    return packed != nullptr ? packed->matrix : to_half_matrix(call[0]);
  }

  HalfLinear layer_;
  bool gives_half_;
};

// A wide concatenation is mostly features, and would take far longer in fp32.
bool holds_coordinates(const Graph& graph, int value) {
  constexpr int64_t kMostRawChannels = 128;
  const ValueType& type = graph[value].type;
  const bool is_wide_cat =
      graph.op<CatOp>(value) != nullptr && type.per_point() && type.width() > kMostRawChannels;
  return is_raw_input(graph, value) && !is_wide_cat;
}

}  // namespace

Step half_linear_rule(const Site& site) {
  const PointKernel tier = site.target.tier();
  const bool pools = site.graph.op<CloudMaxOp>(site.value) != nullptr;
  const int last = pools ? site.graph[site.value].inputs[0] : site.value;
  if (precision_of(tier) != Precision::kFp16 || site.graph[last].type.per_sample()) return {};
  const DenseBlock block = DenseBlock::ending_at(site, last);
  if (!block.found() || (pools && !site.has_one_reader(last))) return {};
  if (holds_coordinates(site.graph, block.input)) {
    if (!pools)
      site.note("a layer that reads the coordinates stays in fp32, since rounding hurts them most");
    return {};
  }
  Step step = block.step(pools ? "half_linear with a max epilogue" : "half_linear");
  if (pools) step.nodes.push_back(site.value);
  step.tier = tier;
  step.precision = Precision::kFp16;
  step.takes = kHalfMatrixForm;
  const bool gives_half = is_only_taken_as_half(site);
  step.make_kernel = [=] { return std::make_shared<HalfLinearKernel>(block, tier, gives_half); };
  return step;
}

}  // namespace onecu
