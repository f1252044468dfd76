// Checks a graph's backward pass against its own forward pass.
#pragma once

#include <set>

#include "graph/training_executor.h"
#include "ops/binary.h"
#include "support.h"
#include "training/classifier_loss.h"

namespace onecu {

// Steps each tensor of a classifier along its gradient, whose length is then the loss's slope. The
// `cancelled` ones are biases that a BatchNorm takes away again.
inline void expect_slopes_of_gradients(const Graph& graph, const Rules& rules, const Tensor& input,
                                       const std::vector<int32_t>& labels,
                                       const std::set<std::string>& cancelled) {
  constexpr float kStep = 3e-4F;
  TrainingExecutor executor(graph, std::make_shared<ClassifierLoss>(graph, 0),
                            Target::of(graph.device()), rules);
  const Targets targets{IndexTensor::from_vector(labels, {input.size(0)}, graph.device()), {}};
  const auto loss = [&] {
    return executor.compute_gradients(input, targets, RandomKey(2)).loss.to_vector()[0];
  };
  for (const ParameterSet::Entry& entry : executor.parameters().entries()) {
    if (!entry.gradient.defined() || cancelled.count(entry.name) != 0) continue;
    loss();
    const Tensor direction = entry.gradient.clone();
    const std::vector<float> gradient = direction.to_vector();
    const float slope =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0F));
    const auto loss_after = [&](float steps) {
      add_(entry.value, direction, 1, steps * kStep / slope);
      return loss();
    };
    const float above = loss_after(1), below = loss_after(-2);
    loss_after(1);
    EXPECT_NEAR((above - below) / (2 * kStep), slope, 0.03 * slope) << entry.name;
  }
}

}  // namespace onecu
