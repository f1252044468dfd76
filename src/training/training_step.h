#pragma once

#include "graph/training_executor.h"
#include "training/optimizer.h"

namespace onecu {

struct TrainingBatch {
  Inputs inputs;
  Targets targets;
  RandomKey noise;  // For dropout.
};

// Queues the gradients of one batch and the update. Where a rule does both in one kernel, the
// gradients are never written, and the result is undefined.
inline StepResult take_step(TrainingExecutor& executor, Optimizer& optimizer,
                            const TrainingBatch& batch, double rate_factor = 1) {
  if (executor.fuses_update(batch.inputs, batch.targets)) {
    executor.update_weights(batch.inputs, batch.targets, batch.noise,
                            optimizer.delegate_step(rate_factor));
    return {};
  }
  StepResult result = executor.compute_gradients(batch.inputs, batch.targets, batch.noise);
  optimizer.step(rate_factor);
  return result;
}

}  // namespace onecu
