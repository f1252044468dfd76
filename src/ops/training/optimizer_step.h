// One step of torch.optim's SGD, Adam or AdamW, in place and in one launch.
#pragma once

#include <cstdint>

#include "backends/optimizer_rules.h"
#include "core/tensor.h"

namespace onecu {

struct SgdStep {
  double rate;
  double momentum;
  double weight_decay;
};

struct AdamStep {
  double rate;
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  bool decoupled;  // AdamW: the decay shrinks the values, and stays out of the moments.
  int64_t number;  // From 1.
};

SgdRule rule_of(const SgdStep& step);
AdamRule rule_of(const AdamStep& step);

// All tensors have one size. The velocity and the moments start as zeros.
void sgd_step(const Tensor& values, const Tensor& gradients, const Tensor& velocity,
              const SgdStep& step);
void adam_step(const Tensor& values, const Tensor& gradients, const Tensor& first_moment,
               const Tensor& second_moment, const AdamStep& step);

}  // namespace onecu
