#include "graph/rules/linear_relu.h"

#include <memory>

#include "graph/rules/dense_block.h"

namespace onecu {
namespace {

class LinearReluKernel : public Kernel {
 public:
  explicit LinearReluKernel(const LinearOp& op) : op_(op) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0], y = linear(x, op_.affine(), Activation::kRelu, SumOrder::kFastest);
    return {y, [y, backward = op_.backward_for(x, call.needs_input_gradient, false)](
                   const Operand& dy) { return backward(relu_backward(y, dy.plain())); }};
  }

 private:
  const LinearOp& op_;
};

}  // namespace

Step linear_relu_rule(const Site& site) {
  const DenseBlock block = DenseBlock::ending_at(site, site.value);
  if (!block.found() || block.norm != nullptr || block.activation != Activation::kRelu) return {};
  Step step = block.step("linear with a ReLU");
  step.make_kernel = [block] { return std::make_shared<LinearReluKernel>(*block.linear); };
  return step;
}

}  // namespace onecu
