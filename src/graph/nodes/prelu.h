#pragma once

#include <memory>
#include <string>
#include <utility>

#include "graph/graph.h"
#include "layers/prelu.h"

namespace onecu {

class PreluOp : public Op {
 public:
  explicit PreluOp(Prelu layer) : layer_(std::move(layer)) {}

  const char* kind() const override { return "prelu"; }

  void list_parameters(ParameterList& list, const std::string& name) override {
    layer_.list_parameters(list, name);
  }

  Operand forward(const Call& call) const override { return layer_.forward(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    return {layer_.forward(x),
            [this, x](const Operand& dy) -> Gradients { return {layer_.backward(x, dy.plain())}; }};
  }

 private:
  Prelu layer_;
};

// torch.nn.PReLU, with a slope for each channel.
inline Value prelu(const Scope& scope, Value x) {
  const auto weights = scope.weights_or({{"weight", {x.width()}, 0.25F}});
  const Prelu layer(*weights, scope.path(), x.device(), x.width());
  return Graph::apply(std::make_shared<PreluOp>(layer), {x}, scope.path());
}

}  // namespace onecu
