#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/dropout.h"

namespace onecu {

class DropoutOp : public Op {
 public:
  explicit DropoutOp(float probability) : probability_(probability) {}

  const char* kind() const override { return "dropout"; }
  bool is_identity_in_inference() const override { return true; }

  bool draws_noise() const override { return true; }
  void draw_noise(const Tensor& noise, const NoiseSource& source) const override {
    fill_dropout_mask(noise, probability_, key_of(source));
  }
  static RandomKey key_of(const NoiseSource& source) {
    return source.ordinal == 0 ? source.step_key : source.step_key.fork(source.ordinal);
  }
  float probability() const { return probability_; }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor mask = call.noise;
    return {mul(call[0], mask),
            [mask](const Operand& dy) -> Gradients { return {mul(dy.plain(), mask)}; }};
  }

 private:
  float probability_;
};

// torch.nn.Dropout. With a probability of 0 it adds no node.
inline Value dropout(const Scope& scope, Value x, float probability) {
  if (probability == 0) return x;
  return Graph::apply(std::make_shared<DropoutOp>(probability), {x}, scope.path());
}

}  // namespace onecu
