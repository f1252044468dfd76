#include "graph/rules/head_layer.h"

#include <memory>
#include <string>
#include <utility>

#include "graph/nodes/transform.h"
#include "graph/rules/dense_block.h"
#include "ops/training/head_layer.h"

namespace onecu {
namespace {

// The gradient at a layer's input. The product waits, so that the BatchNorm before the layer can
// run in its epilogue.
class PendingHeadGradient : public PackedValue {
 public:
  PendingHeadGradient(Tensor above, Tensor layer_weight)
      : dy(std::move(above)), weight(std::move(layer_weight)) {}

  Tensor unpack() const override { return head_backward_input(dy, weight); }

  const Tensor dy, weight;
};

class HeadLayerBase : public Kernel {
 public:
  HeadLayerBase(const Graph& graph, const DenseBlock& block)
      : linear_(*block.linear), linear_name_(graph[block.nodes[0]].name) {}

 protected:
  // The linear layer's own backward pass, from the gradient at its output.
  Backward linear_backward(const Tensor& x, bool needs_dx, bool bias_is_cancelled) const {
    return [this, needs_dx, write_gradients = linear_.backward_for(x, false, bias_is_cancelled)](
               const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      write_gradients(dy);
      if (!needs_dx) return {};
      return {packed_operand<PendingHeadGradient>(dy, linear_.layer.weight)};
    };
  }

  const LinearOp& linear_;
  std::string linear_name_;
};

class HeadLinearKernel : public HeadLayerBase {
 public:
  // `matrix` is undefined, or else a T-Net's identity.
  HeadLinearKernel(const Graph& graph, const DenseBlock& block, Tensor matrix)
      : HeadLayerBase(graph, block), matrix_(std::move(matrix)) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    const Backward backward = linear_backward(x, call.needs_input_gradient, call.bias_is_cancelled);
    if (!matrix_.defined()) return {head_linear(x, linear_.affine(), {}), backward};
    const Tensor y = head_linear(x, linear_.affine(), matrix_.flatten());
    if (call.record.on())
      call.record("", linear_name_.c_str(), head_linear(x, linear_.affine(), {}));
    return {y.reshape(matrix_.shape().inserted(0, call.samples)),
            [this, backward, shape = y.shape(), record = call.record](const Operand& dy) {
              return backward(record.gradient("", linear_name_.c_str(), dy.plain().reshape(shape)));
            }};
  }

 private:
  Tensor matrix_;
};

class HeadNormKernel : public HeadLayerBase {
 public:
  HeadNormKernel(const Graph& graph, const DenseBlock& block)
      : HeadLayerBase(graph, block),
        norm_(block.norm->layer),
        norm_name_(graph[block.nodes[1]].name) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    const NormalizedBatch batch = head_linear_norm_relu(x, linear_.affine(), norm_.parameters);
    if (call.record.on()) {
      call.record("", linear_name_.c_str(), batch.x);
      call.record("", norm_name_.c_str(), before_relu(batch));
    }
    return {batch.y,
            [this, batch, record = call.record,
             backward = linear_backward(x, call.needs_input_gradient, true)](const Operand& dy) {
              if (record.on())
                record.gradient("", norm_name_.c_str(), relu_backward(batch.y, dy.plain()));
              return backward(record.gradient("", linear_name_.c_str(), norm_backward(batch, dy)));
            }};
  }

 private:
  // Only a dump wants this.
  Tensor before_relu(const NormalizedBatch& batch) const {
    const Tensor factor = mul(batch.statistics.slice(1, 1), norm_.parameters.weight);
    return add(mul(sub(batch.x, batch.statistics.slice(0, 1)), factor), norm_.parameters.bias);
  }

  Tensor norm_backward(const NormalizedBatch& batch, const Operand& dy) const {
    const auto* pending = dy.packed<PendingHeadGradient>();
    if (pending == nullptr) return norm_.backward(batch, dy.plain());
    return head_backward_through_norm(pending->dy, pending->weight, batch, norm_.parameters,
                                      norm_.gradients);
  }

  const BatchNorm1d& norm_;
  std::string norm_name_;
};

}  // namespace

Step head_layer_rule(const Site& site) {
  const Node& node = site.graph[site.value];
  if (site.target.tier() != PointKernel::kWgmma || !node.type.per_sample()) return {};
  const auto* identity = site.graph.op<AddIdentityOp>(site.value);
  if (identity != nullptr && !site.has_one_reader(node.inputs[0])) return {};
  const DenseBlock block =
      DenseBlock::ending_at(site, identity != nullptr ? node.inputs[0] : site.value);
  const bool has_norm = block.norm != nullptr;
  if (!block.found() || has_norm != (block.activation == Activation::kRelu) ||
      (has_norm && identity != nullptr)) {
    return {};
  }
  Step step = block.step("head_layer");
  if (identity != nullptr) step.nodes.push_back(site.value);
  step.operands = "tf32x3";
  std::shared_ptr<const Kernel> kernel;
  if (has_norm) {
    kernel = std::make_shared<HeadNormKernel>(site.graph, block);
  } else {
    kernel = std::make_shared<HeadLinearKernel>(site.graph, block,
                                                identity != nullptr ? identity->matrix : Tensor());
  }
  step.make_kernel = [kernel] { return kernel; };
  return step;
}

}  // namespace onecu
