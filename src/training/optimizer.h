// torch.optim's SGD, Adam and AdamW, over all of a model's parameters at once.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "layers/parameter_set.h"
#include "ops/training/optimizer_step.h"

namespace onecu {

enum class OptimizerKind { kSgd, kAdam, kAdamW };

const char* to_string(OptimizerKind kind);
// Takes "sgd", "adam" or "adamw".
OptimizerKind optimizer_named(const std::string& name);

// The defaults are PyTorch's.
struct OptimizerOptions {
  explicit OptimizerOptions(OptimizerKind kind)
      : kind(kind), weight_decay(kind == OptimizerKind::kAdamW ? 1e-2 : 0) {}

  OptimizerKind kind;
  double rate = 1e-3;
  double weight_decay;
  bool decays_biases = true;  // If not, only tensors of two or more dimensions decay.
  double momentum = 0;        // SGD's.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  std::set<std::string> frozen;  // Parameters that keep their values, by name.
  // The original of each parameter that is a copy. It learns from the sum of their gradients.
  std::map<std::string, std::string> tied;
};

using Descent = OptimizerStep;  // Its name in the first release.

class Optimizer {
 public:
  Optimizer(const ParameterSet& parameters, const OptimizerOptions& options);

  // Queues an update from the current gradients, at `rate_factor` times the rate.
  void step(double rate_factor = 1);
  // Counts a step, and leaves it to the caller's kernel.
  OptimizerStep delegate_step(double rate_factor = 1);

  int64_t steps() const { return steps_; }
  void set_steps(int64_t steps) { steps_ = steps; }

  // Views of what it remembers of each parameter, under PyTorch's names: NAME.momentum_buffer, or
  // NAME.exp_avg and NAME.exp_avg_sq.
  std::vector<std::pair<std::string, Tensor>> state() const;

 private:
  // Neighbouring parameters that one launch updates.
  struct Span {
    int64_t first, count;
    double decay;
  };
  struct Tie {
    ParameterSet::Entry copy, original;
  };

  void find_ties();
  void find_spans();
  SgdStep sgd_at(double rate, double decay) const;
  AdamStep adam_at(double rate, double decay) const;
  void descend(int64_t first, int64_t count, double rate, double decay) const;

  ParameterSet parameters_;
  OptimizerOptions options_;
  std::vector<Span> spans_;
  std::vector<Tie> ties_;
  Tensor first_;
  Tensor second_;  // Adam's.
  int64_t steps_ = 0;
};

}  // namespace onecu
