#pragma once

#include <cstdint>
#include <memory>

#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/training/unscaled_dropout.h"

namespace onecu {

class UnscaledDropoutOp : public Op {
 public:
  UnscaledDropoutOp(float probability, uint64_t stream)
      : probability_(probability), stream_(stream) {}

  const char* kind() const override { return "unscaled_dropout"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    require(probability_ >= 0 && probability_ < 1, "dropout must be at least 0 and below 1, not ",
            probability_);
    return inputs[0];
  }

  Operand forward(const Call& call) const override {
    const Tensor x = call[0];
    return broadcast_to(x, x.shape(), 1 - probability_);
  }

  // A row is treated the same whichever rank has it.
  DropoutMask mask_of(const NoiseSource& source) const {
    return {probability_, source.step_key.fork(stream_), source.first_sample};
  }
  bool draws_noise() const override { return true; }
  void draw_noise(const Tensor& noise, const NoiseSource& source) const override {
    fill_keep_mask(noise, mask_of(source));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor keep = call.noise;
    return {mask(call[0], keep),
            [keep](const Operand& dy) -> Gradients { return {mask(dy.plain(), keep)}; }};
  }

 private:
  float probability_;
  uint64_t stream_;
};

// Dropout as Hinton first described it: training zeroes values and leaves the rest as they are, and
// inference multiplies by the share that was kept. Nodes with different `stream`s drop
// independently.
inline Value unscaled_dropout(Value x, float probability, uint64_t stream) {
  if (probability == 0) return x;
  return Graph::apply(std::make_shared<UnscaledDropoutOp>(probability, stream), {x});
}

}  // namespace onecu
