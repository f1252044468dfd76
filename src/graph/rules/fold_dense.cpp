#include "graph/rules/fold_dense.h"

#include <memory>

#include "graph/rules/dense_block.h"

namespace onecu {
namespace {

class FoldedDenseKernel : public Kernel {
 public:
  explicit FoldedDenseKernel(const DenseBlock& block)
      : layer_(block.folded()), activation_(block.activation) {}

  Operand forward(const Call& call) const override { return linear(call[0], layer_, activation_); }

 private:
  Affine layer_;
  Activation activation_;
};

}  // namespace

Step fold_dense_rule(const Site& site) {
  const DenseBlock block = DenseBlock::ending_at(site, site.value);
  if (block.nodes.size() < 2) return {};
  Step step = block.step("folded linear");
  step.make_kernel = [block] { return std::make_shared<FoldedDenseKernel>(block); };
  return step;
}

}  // namespace onecu
