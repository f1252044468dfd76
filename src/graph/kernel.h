// A kernel is what runs one step of a plan: the plain code of an op, or what a rule puts in the
// place of several ops.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/clouds.h"
#include "core/random.h"
#include "graph/operand.h"
#include "layers/recorder.h"

namespace onecu {

// State that several kernels share during one run of a plan, such as a batch's sorted points.
class RunState {
 public:
  virtual ~RunState() = default;
  // Launches whatever work it has held back; see Kernel::holds_work_back.
  virtual void flush() {}
};

// One run's RunState objects, at most one of each class.
class RunStates {
 public:
  // The arguments construct the object, if this run has none yet.
  template <class State, class... Arguments>
  State& get(Arguments&&... arguments) {
    for (const auto& state : states_) {
      if (auto* found = dynamic_cast<State*>(state.get())) return *found;
    }
    states_.push_back(std::make_unique<State>(std::forward<Arguments>(arguments)...));
    return static_cast<State&>(*states_.back());
  }

  void flush() {
    for (const auto& state : states_) state->flush();
  }

 private:
  std::vector<std::unique_ptr<RunState>> states_;
};

// A kernel's arguments.
struct Call {
  // Input `i` in plain fp32. A kernel must not write to it.
  Tensor operator[](size_t i) const { return operand(i).plain(); }
  // Input `i` as its producer left it, which may be a packed form.
  Operand& operand(size_t i) const { return values[inputs[i]]; }
  // A per-point input, with the clouds that own its rows.
  Clouds points(size_t i) const { return clouds.with_points((*this)[i]); }

  std::vector<Operand>& values;    // By the graph's value numbers.
  const std::vector<int>& inputs;  // The numbers of the step's own.
  const Clouds& clouds;            // Empty if the graph takes no points.
  int64_t samples;
  RunStates& states;
  // If defined, the caller wants the output here. The executor copies any other result to it.
  Tensor destination;
};

// What a kernel is told in training, besides.
struct TrainingCall : Call {
  TrainingCall(const Call& call, const Recorder& recorder) : Call(call), record(recorder) {}

  const Recorder& record;  // For tensors inside a fused step. The executor records the output.
  Tensor noise;            // From Kernel::draw_noise.
  // False if no parameter lies before the first input, so that nothing reads its gradient.
  bool needs_input_gradient = true;
  // True if only BatchNorms read the output. They subtract the mean, so a bias has no gradient.
  bool bias_is_cancelled = false;
};

// Takes the loss's gradient at a step's output, overwrites the gradients of the step's parameters,
// and returns the gradient at each input. One that is not needed may be undefined.
using Gradients = std::vector<Operand>;
using Backward = std::function<Gradients(const Operand& dy)>;

// The result of a forward pass in training. `backward` captures the tensors that it needs, and the
// executor drops it after the call, which frees them.
struct Differentiable {
  Operand y;
  Backward backward;
};

// What decides one node's random numbers in one training step.
struct NoiseSource {
  RandomKey step_key;
  uint64_t ordinal;      // How many nodes before this one draw noise.
  int64_t first_sample;  // See Inputs.
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // A rule's kernel has only the one of these two that its plan calls.
  virtual Operand forward(const Call& /*call*/) const { fail("this kernel is for training"); }
  virtual Differentiable forward_training(const TrainingCall& /*call*/) const {
    fail("this kernel has no backward pass");
  }

  // In inference, a step from points to clouds gets this call in place of forward, once for each
  // piece of the points. `pooled` has a row for each cloud of the piece, and starts as
  // pool_start().
  virtual void pool(const Call& /*call*/, const Tensor& /*pooled*/) const {
    fail("this kernel does not pool");
  }
  virtual float pool_start() const { return 0; }

  // Whether forward may leave its launches in a RunState. The executor flushes those before any
  // other kind of kernel runs.
  virtual bool holds_work_back() const { return false; }

  // Random numbers are drawn before a training step, into a tensor of the output's shape, so that
  // a CUDA graph can replay the step itself.
  virtual bool draws_noise() const { return false; }
  virtual void draw_noise(const Tensor& /*noise*/, const NoiseSource& /*source*/) const {}
};

}  // namespace onecu
