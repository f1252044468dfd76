#include "graph/rules/batch_norm_relu.h"

#include <memory>
#include <string>
#include <utility>

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/relu.h"

namespace onecu {
namespace {

class BatchNormReluKernel : public Kernel {
 public:
  BatchNormReluKernel(const BatchNormOp& norm, std::string name)
      : norm_(norm), name_(std::move(name)) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    if (!call.record.on()) return norm_.normalize_batch(call[0], Activation::kRelu);
    // A dump holds the tensors between the two as well.
    const Differentiable normalized = norm_.normalize_batch(call[0], Activation::kNone);
    const Tensor y = relu(call.record("", name_.c_str(), normalized.y.plain()));
    return {y, [this, y, normalized, record = call.record](const Operand& dy) {
              return normalized.backward(
                  record.gradient("", name_.c_str(), relu_backward(y, dy.plain())));
            }};
  }

 private:
  const BatchNormOp& norm_;
  std::string name_;
};

}  // namespace

Step batch_norm_relu_rule(const Site& site) {
  if (site.graph.op<ReluOp>(site.value) == nullptr) return {};
  const int before = site.graph[site.value].inputs[0];
  const auto* norm = site.graph.op<BatchNormOp>(before);
  if (norm == nullptr || !site.has_one_reader(before)) return {};
  Step step;
  step.nodes = {before, site.value};
  step.inputs = site.graph[before].inputs;
  step.kernel = "batch_norm with a ReLU";
  step.make_kernel = [norm, name = site.graph[before].name] {
    return std::make_shared<BatchNormReluKernel>(*norm, name);
  };
  return step;
}

}  // namespace onecu
