#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "layers/batch_norm1d.h"

namespace onecu {

class BatchNormOp : public Op {
 public:
  explicit BatchNormOp(BatchNorm1d norm) : layer(std::move(norm)) {}

  const char* kind() const override { return "batch_norm"; }
  bool subtracts_batch_mean() const override { return true; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return inputs[0];
  }

  void list_parameters(ParameterList& list, const std::string& name) override {
    layer.list_parameters(list, name);
  }

  Operand forward(const Call& call) const override { return layer.forward(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return normalize_batch(call[0], Activation::kNone);
  }

  virtual Differentiable normalize_batch(const Tensor& x, Activation then) const {
    const NormalizedBatch batch = layer.forward_training(x, then);
    return {batch.y, [this, batch](const Operand& dy) -> Gradients {
              return {layer.backward(batch, dy.plain())};
            }};
  }

  BatchNorm1d layer;
};

// The width of a stored BatchNorm, on which its four tensors vote, or else `stock`. txt weights
// keep no shapes, so this is the surest guide to the width of the layer before it.
inline int64_t stored_width_or(const Scope& norm, int64_t stock) {
  if (norm.stored() == nullptr) return stock;
  return common_length(*norm.stored(), BatchNorm1d::tensor_names(norm.path()));
}

// A BatchNorm's tensors for `channels`: the stored ones, or those of a new layer.
inline std::shared_ptr<const Weights> batch_norm_weights(const Scope& scope, int64_t channels) {
  const Shape shape{channels};
  return scope.weights_or({{"weight", shape, 1},
                           {"bias", shape, 0},
                           {"running_mean", shape, 0},
                           {"running_var", shape, 1}});
}

// torch.nn.BatchNorm1d. In training, its statistics are those of all rows of the batch.
inline Value batch_norm(const Scope& scope, Value x) {
  const BatchNorm1d layer(*batch_norm_weights(scope, x.width()), scope.path(), x.device(),
                          x.width());
  return Graph::apply(std::make_shared<BatchNormOp>(layer), {x}, scope.path());
}

}  // namespace onecu
