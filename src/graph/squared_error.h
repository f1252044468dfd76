#pragma once

#include <string>
#include <vector>

#include "graph/criterion.h"
#include "ops/binary.h"

namespace onecu {

// `scale` times the sum, over rows and channels, of (y - target)^2. A step gives only its gradient,
// since the sum would cost a small network a further launch.
class SquaredError : public Criterion {
 public:
  explicit SquaredError(float loss_scale) : scale(loss_scale) {}

  std::vector<std::string> outputs() const override { return {"y"}; }
  bool is_mean() const override { return false; }
  bool gives_loss() const override { return false; }

  LossGradients evaluate(const std::vector<Tensor>& outputs,
                         const Targets& targets) const override {
    const Tensor wanted = targets.values.plain();
    require(wanted.shape() == outputs[0].shape(), "targets ", wanted.shape(),
            " do not suit outputs ", outputs[0].shape());
    const Tensor errors = sub(outputs[0], wanted);
    return {{}, {broadcast_to(errors, errors.shape(), 2 * scale)}};
  }

  const float scale;
};

}  // namespace onecu
