#pragma once

#include <functional>

#include "graph/criterion.h"
#include "graph/inputs.h"
#include "ops/training/optimizer_step.h"

namespace onecu {

// The kernel of a training rule that covers a whole graph. It takes in the loss and the backward
// pass too, and perhaps the optimizer. A batch that it does not take runs on the plain ops.
class WholeStepKernel : public Kernel {
 public:
  struct Work {
    const Inputs& inputs;
    const Targets& targets;
    const Criterion& criterion;
    RandomKey noise;
  };

  virtual bool takes(const Work& work) const = 0;
  // Calls `complete_from` whenever it has queued all the flat gradients from that one on.
  virtual void write_gradients(const Work& work,
                               const std::function<void(const float*)>& complete_from) const = 0;
  // Applies the gradients, and does not write them.
  virtual void update_weights(const Work& work, const OptimizerStep& optimizer) const = 0;
};

}  // namespace onecu
