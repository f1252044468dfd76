// An MLP's work on one batch, shared among ranks. Each is given the whole batch, and takes a run of
// its rows.
#pragma once

#include "core/ranks.h"
#include "training/mlp_trainer.h"

namespace onecu {

// trainer.step(batch), to rounding. Each layer's gradient is summed beside the backward pass of the
// layers before it.
void step_together(Ranks& ranks, MlpTrainer& trainer, MlpBatch batch);

// model.squared_error(x, targets), on every rank.
double squared_error_together(Ranks& ranks, const Mlp& model, const Tensor& x,
                              const Tensor& targets);

// model.predict(x), in host memory on every rank. `x` may lie on the host.
Tensor predict_together(Ranks& ranks, const Mlp& model, const Tensor& x);

}  // namespace onecu
