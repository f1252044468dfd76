#include "graph/rules/linear_before_gather.h"

#include <memory>

#include "graph/nodes/cat.h"
#include "graph/nodes/gather.h"
#include "graph/rules/dense_block.h"
#include "ops/fill.h"

namespace onecu {
namespace {

// With fewer, gathering the layer's results costs more than its products.
constexpr int64_t kFewestMovedChannels = 16;

// The columns of a layer's input that were gathered or interpolated, and the rest beside them.
struct MovedColumns {
  int value = -1, rest = -1;
  int64_t first = 0, width = 0;
  IndexRows rows;
  bool is_weighted = false;
};

// Its inputs are those of the gather or the interpolation, and then the rest, if there is any.
class LinearBeforeGatherKernel : public Kernel {
 public:
  LinearBeforeGatherKernel(const DenseBlock& block, const MovedColumns& moved)
      : moved_(moved), activation_(block.activation) {
    const Affine whole = block.folded();
    early_ = {take_columns(whole.weight, moved.first, moved.width),
              zeros(whole.bias.shape(), whole.bias.device())};
    late_ = {
        take_columns(whole.weight, moved.first == 0 ? moved.width : 0, block.in() - moved.width),
        whole.bias};
  }

  Operand forward(const Call& call) const override {
    const Tensor addend =
        moved_.rest >= 0 ? linear(call[call.inputs.size() - 1], late_) : late_.bias;
    return mapped_rows_plus(linear(call[0], early_), moved_.rows.map_of(call, 1),
                            moved_.is_weighted ? call[2] : Tensor(), addend, activation_);
  }

 private:
  MovedColumns moved_;
  Activation activation_;
  Affine early_, late_;
};

MovedColumns as_moved_columns(const Site& site, int value) {
  const Node& node = site.graph[value];
  if (!site.has_one_reader(value) || node.type.width() < kFewestMovedChannels) return {};
  if (const auto* interpolation = site.graph.op<InterpolateOp>(value))
    return {value, -1, 0, node.type.width(), interpolation->rows, true};
  const auto* gather = site.graph.op<GatherOp>(value);
  if (gather == nullptr || node.inputs.size() != 2) return {};
  const RowSpace source = gather->rows.source;
  if (source.unit == node.type.rows.unit ? source.each >= node.type.rows.each
                                         : site.graph[node.inputs[1]].type.width() == 1)
    return {};
  return {value, -1, 0, node.type.width(), gather->rows, false};
}

MovedColumns moved_columns_of(const Site& site, int input) {
  if (site.graph.op<CatOp>(input) == nullptr) return as_moved_columns(site, input);
  if (!site.has_one_reader(input)) return {};
  const std::vector<int>& sides = site.graph[input].inputs;
  MovedColumns left = as_moved_columns(site, sides[0]), right = as_moved_columns(site, sides[1]);
  left.rest = sides[1];
  right.rest = sides[0], right.first = site.graph[sides[0]].type.width();
  return left.width > right.width ? left : right;
}

}  // namespace

Step linear_before_gather_rule(const Site& site) {
  const DenseBlock block = DenseBlock::ending_at(site, site.value);
  if (!block.found()) return {};
  const MovedColumns moved = moved_columns_of(site, block.input);
  if (moved.value < 0) return {};
  Step step = block.step(moved.is_weighted ? "linear, then interpolate" : "linear, then gather");
  step.inputs = site.graph[moved.value].inputs;
  if (moved.rest >= 0) {
    step.inputs.push_back(moved.rest);
    step.nodes.insert(step.nodes.begin(), block.input);
  }
  step.nodes.insert(step.nodes.begin(), moved.value);
  step.make_kernel = [=] { return std::make_shared<LinearBeforeGatherKernel>(block, moved); };
  return step;
}

}  // namespace onecu
