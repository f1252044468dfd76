#pragma once

#include <memory>
#include <vector>

#include "graph/images.h"
#include "graph/nodes/batch_norm.h"
#include "ops/batch_norm2d.h"

namespace onecu {

// It is a BatchNormOp, so the rules for those apply to it too.
class BatchNorm2dOp : public BatchNormOp {
 public:
  using BatchNormOp::BatchNormOp;

  const char* kind() const override { return "batch_norm2d"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return image_type(one_image(kind(), inputs[0]));
  }

  Differentiable normalize_batch(const Tensor& x, Activation then) const override {
    const NormalizedBatch batch = batch_norm2d_training(x, layer.parameters, then);
    return {batch.y, [this, batch](const Operand& dy) -> Gradients {
              return {batch_norm2d_backward(batch, dy.plain(), layer.parameters, layer.gradients)};
            }};
  }
};

// torch.nn.BatchNorm2d. In training, its statistics are those of all pixels of the batch.
inline Value batch_norm2d(const Scope& scope, Value x) {
  const int64_t channels = one_image("batch_norm2d", x.type())[1];
  const BatchNorm1d layer(*batch_norm_weights(scope, channels), scope.path(), x.device(), channels);
  return Graph::apply(std::make_shared<BatchNorm2dOp>(layer), {x}, scope.path());
}

}  // namespace onecu
