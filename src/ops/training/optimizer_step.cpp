#include "ops/training/optimizer_step.h"

#include <cmath>

#include "backends/for_each.h"

namespace onecu {
namespace {

struct SgdElement {
  float* values;
  const float* gradients;
  float* velocity;
  SgdRule rule;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    float value = values[i], speed = velocity[i];
    rule(value, gradients[i], speed);
    velocity[i] = speed;
    values[i] = value;
  }
};

struct AdamElement {
  float* values;
  const float* gradients;
  float* first;
  float* second;
  AdamRule rule;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    float value = values[i], mean = first[i], square = second[i];
    rule(value, gradients[i], mean, square);
    first[i] = mean;
    second[i] = square;
    values[i] = value;
  }
};

float* data_beside(const Tensor& values, const Tensor& other) {
  require_same_device("optimizer", values, other);
  require(other.elements() == values.elements(), "optimizer: ", other.shape(),
          " does not match the values, ", values.shape());
  return other.data();
}

}  // namespace

SgdRule rule_of(const SgdStep& step) {
  return {static_cast<float>(step.rate), static_cast<float>(step.momentum),
          static_cast<float>(step.weight_decay)};
}

AdamRule rule_of(const AdamStep& step) {
  const auto number = static_cast<double>(step.number);
  AdamRule rule{};
  rule.first_share = static_cast<float>(1 - step.beta1);
  rule.second_share = static_cast<float>(1 - step.beta2);
  rule.step_size = static_cast<float>(step.rate / (1 - std::pow(step.beta1, number)));
  rule.second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, number)));
  rule.epsilon = static_cast<float>(step.epsilon);
  rule.coupled_decay = static_cast<float>(step.decoupled ? 0 : step.weight_decay);
  rule.shrinkage = static_cast<float>(step.decoupled ? step.rate * step.weight_decay : 0);
  return rule;
}

void sgd_step(const Tensor& values, const Tensor& gradients, const Tensor& velocity,
              const SgdStep& step) {
  for_each(values.device(), values.elements(),
           SgdElement{values.data(), data_beside(values, gradients), data_beside(values, velocity),
                      rule_of(step)});
}

void adam_step(const Tensor& values, const Tensor& gradients, const Tensor& first_moment,
               const Tensor& second_moment, const AdamStep& step) {
  for_each(
      values.device(), values.elements(),
      AdamElement{values.data(), data_beside(values, gradients), data_beside(values, first_moment),
                  data_beside(values, second_moment), rule_of(step)});
}

}  // namespace onecu
