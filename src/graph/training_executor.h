// Runs a training plan: the steps in order, the loss, and then each step's backward pass in
// reverse. Where several steps read one value, their gradients are summed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/ranks.h"
#include "graph/criterion.h"
#include "graph/gradient_exchange.h"
#include "graph/inputs.h"
#include "graph/plan.h"
#include "graph/whole_step.h"

namespace onecu {

// Both lie on the device, and hold until the next step. A WholeStepKernel gives neither.
struct StepResult {
  Tensor loss;        // [1]
  Tensor prediction;  // The criterion's first output.
};

class TrainingExecutor {
 public:
  // Moves the graph's parameters into parameters(), where every copy of the graph still sees them.
  // An earlier executor of the same graph then refuses to run.
  TrainingExecutor(const Graph& graph, std::shared_ptr<const Criterion> criterion,
                   const Target& target, const Rules& rules, Ranks& ranks = Ranks::alone());
  TrainingExecutor(const TrainingExecutor&) = delete;
  TrainingExecutor& operator=(const TrainingExecutor&) = delete;

  const Plan& plan() const { return chosen_plan_; }
  const ParameterSet& parameters() const { return parameters_; }

  // Queues one forward and backward pass. It overwrites parameters().gradients(), combined over the
  // ranks, and updates the running statistics. The batch lies on the device, and has no empty
  // cloud. Equal inputs give equal bits, and nothing waits for the device. If any rule applies, a
  // small batch in the same buffers and sizes as the one before is replayed as a CUDA graph.
  //
  // `record` gets each dropout's noise as NAME.mask, each named step's output unless that is
  // packed, and the gradient there as NAME.grad.
  StepResult compute_gradients(const Inputs& inputs, const Targets& targets, RandomKey noise,
                               const Recorder& record = {});

  // Whether a rule's kernel can apply this batch's gradients as it finds them. Only then may
  // update_weights take the place of compute_gradients and the optimizer's step.
  bool fuses_update(const Inputs& inputs, const Targets& targets) const;
  void update_weights(const Inputs& inputs, const Targets& targets, RandomKey noise,
                      const OptimizerStep& optimizer) const;

 private:
  // What is fixed about a step before any batch comes.
  struct StepFacts {
    std::string name;
    bool needs_backward = false;
    bool needs_input_gradient = false;
    bool bias_is_cancelled = false;
    std::vector<int> released;  // The values that no later step reads.
    // Once its backward pass is queued, the flat gradients from here on are complete.
    int64_t complete_from = 0;
    Tensor noise_space;  // Kept, so that a CUDA graph finds the noise at one address.
    Tensor noise;
  };
  class Pass;

  void gather_facts();
  void require_own_parameters() const;
  void check_batch(const Inputs& inputs) const;
  void draw_noise(const Inputs& inputs, RandomKey key, const Recorder& record);
  StepResult run_steps(const Inputs& inputs, const Targets& targets, RandomKey noise,
                       const Recorder& record);
  bool replay(const Inputs& inputs, const Targets& targets);

  std::shared_ptr<const Criterion> criterion_;
  ParameterSet parameters_;
  const Tensor* first_parameter_;  // The graph's own view of it.
  Plan chosen_plan_;
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::shared_ptr<const WholeStepKernel> whole_step_;  // Null unless the chosen plan is just that.
  Plan plan_;  // What kernels_ run: the chosen plan, or the plain one behind a whole step.
  std::vector<StepFacts> facts_;
  bool may_replay_;
  Ranks& ranks_;
  GradientExchange exchange_;
  CudaGraph cuda_graph_;
  StepResult replayed_;
  std::unique_ptr<Stream> side_stream_;  // For steps that are too large to replay.
};

}  // namespace onecu
