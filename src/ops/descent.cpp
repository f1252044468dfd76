#include "ops/descent.h"

#include <cmath>

#include "backends/for_each.h"

namespace onecu {
namespace {

struct SgdElement {
  float* values;
  const float* gradients;
  float* velocity;
  float rate, momentum, decay;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const float value = values[i];
    const float speed = momentum * velocity[i] + (gradients[i] + decay * value);
    velocity[i] = speed;
    values[i] = value - rate * speed;
  }
};

struct AdamElement {
  float* values;
  const float* gradients;
  float* first;
  float* second;
  float first_share, second_share;  // 1 - beta.
  float step_size, second_correction, epsilon;
  float coupled_decay, shrinkage;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const float value = values[i];
    const float gradient = gradients[i] + coupled_decay * value;
    const float mean = first[i] + first_share * (gradient - first[i]);
    const float square = second[i] + second_share * (gradient * gradient - second[i]);
    first[i] = mean;
    second[i] = square;
    const float direction = mean / (sqrtf(square) * second_correction + epsilon);
    values[i] = value - (shrinkage * value + step_size * direction);
  }
};

float* data_beside(const Tensor& values, const Tensor& other) {
  require_same_device("optimizer", values, other);
  require(other.elements() == values.elements(), "optimizer: ", other.shape(),
          " does not match the values, ", values.shape());
  return other.data();
}

}  // namespace

void sgd_step(const Tensor& values, const Tensor& gradients, const Tensor& velocity,
              const SgdStep& step) {
  for_each(values.device(), values.elements(),
           SgdElement{values.data(), data_beside(values, gradients), data_beside(values, velocity),
                      static_cast<float>(step.rate), static_cast<float>(step.momentum),
                      static_cast<float>(step.weight_decay)});
}

void adam_step(const Tensor& values, const Tensor& gradients, const Tensor& first_moment,
               const Tensor& second_moment, const AdamStep& step) {
  const auto number = static_cast<double>(step.number);
  AdamElement element{};
  element.values = values.data();
  element.gradients = data_beside(values, gradients);
  element.first = data_beside(values, first_moment);
  element.second = data_beside(values, second_moment);
  element.first_share = static_cast<float>(1 - step.beta1);
  element.second_share = static_cast<float>(1 - step.beta2);
  element.step_size = static_cast<float>(step.rate / (1 - std::pow(step.beta1, number)));
  element.second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, number)));
  element.epsilon = static_cast<float>(step.epsilon);
  element.coupled_decay = static_cast<float>(step.decoupled ? 0 : step.weight_decay);
  element.shrinkage = static_cast<float>(step.decoupled ? step.rate * step.weight_decay : 0);
  for_each(values.device(), values.elements(), element);
}

}  // namespace onecu
