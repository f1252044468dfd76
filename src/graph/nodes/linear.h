// Linear, and the pointwise Conv1d, in a graph.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/side_stream.h"
#include "graph/graph.h"
#include "layers/linear.h"

namespace onecu {

class LinearOp : public Op {
 public:
  // PyTorch stores a Conv1d's weight as [out, in, 1], and a 1 x 1 Conv2d's as [out, in, 1, 1].
  enum class StoredAs { kLinear, kConv1d, kConv2d };

  LinearOp(Linear linear, StoredAs stored_as) : layer(std::move(linear)), stored_as_(stored_as) {}

  static Value append(const Scope& scope, Value x, int64_t out, StoredAs stored_as) {
    const int64_t in = x.width();
    require(!scope.path().empty(), "a layer needs a name, such as net[\"fc\"]");
    require(scope.stored() != nullptr || out > 0, scope.path(), ": a new layer needs a width");
    const auto weights = scope.weights_or({{"weight", {out, in}, 0}, {"bias", {out}, 0}});
    const Linear layer(*weights, scope.path(), x.device(), in, out);
    return Graph::apply(std::make_shared<LinearOp>(layer, stored_as), {x}, scope.path());
  }

  const char* kind() const override { return "linear"; }
  int64_t multiply_adds() const override { return layer.weight.elements(); }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return {inputs[0].rows, {layer.out_features()}};
  }

  void list_parameters(ParameterList& list, const std::string& name) override {
    Shape shape = layer.weight.shape();
    if (stored_as_ != StoredAs::kLinear) shape = shape.inserted(-1, 1);
    if (stored_as_ == StoredAs::kConv2d) shape = shape.inserted(-1, 1);
    list.add(name + ".weight", layer.weight, layer.weight_gradient, shape);
    list.add(name + ".bias", layer.bias, layer.bias_gradient);
  }

  Operand forward(const Call& call) const override { return layer.forward(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    return {linear(x, affine(), Activation::kNone, SumOrder::kFastest),
            backward_for(x, call.needs_input_gradient, call.bias_is_cancelled)};
  }

  Backward backward_for(const Tensor& x, bool needs_dx, bool bias_is_cancelled) const {
    return [this, x, needs_dx, bias_is_cancelled](const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      on_side_stream({x, dy}, [&] {
        linear_backward_weight(x, dy, layer.weight_gradient);
        if (!bias_is_cancelled) sum_into(layer.bias_gradient, dy, 0);
      });
      if (!needs_dx) return {};
      return {linear_backward_input(dy, layer.weight)};
    };
  }

  Affine affine() const { return {layer.weight, layer.bias}; }

  Linear layer;

 private:
  StoredAs stored_as_;
};

// torch.nn.Linear on each row. A stored layer may leave `out` to its weights.
inline Value linear(const Scope& scope, Value x, int64_t out = kAnyWidth) {
  return LinearOp::append(scope, x, out, LinearOp::StoredAs::kLinear);
}

// torch.nn.Conv1d with a kernel of size 1, on each point.
inline Value conv1d(const Scope& scope, Value x, int64_t out = kAnyWidth) {
  return LinearOp::append(scope, x, out, LinearOp::StoredAs::kConv1d);
}

}  // namespace onecu
