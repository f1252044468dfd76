// Trains an MLP on squared error, one batch at a time. No call but weights() waits for the device.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "models/mlp.h"
#include "ops/training/fused_mlp.h"
#include "training/optimizer.h"

namespace onecu {

// How a training step multiplies. The CPU, and cards before Ampere, take the plain step for all.
enum class MlpMath {
  kPlain,  // One fp32 op after another. It defines what the others mean.
  kFp32,   // Fused kernels on tensor cores, with each operand split to keep about 20 bits.
  kTf32,   // The same kernels, with each operand rounded to tf32's 11 bits.
};

// Takes "plain", "fp32" or "tf32".
MlpMath mlp_math_named(const std::string& name);

struct MlpTraining {
  OptimizerOptions optimizer{OptimizerKind::kAdam};
  MlpDropout dropout;
  uint64_t seed = 0;  // With the step's number, it decides what dropout zeroes.
  MlpMath math = MlpMath::kFp32;
};

// BP_GPU's rule, D = momentum D - (1 - momentum) rate (gradient + weight_cost W) and W += D, with
// no cost on biases. BP_GPU's gradient is that of a loss_scale of 1 / rows^2.
OptimizerOptions damped_momentum(double rate, double momentum, double weight_cost);

class MlpTrainer {
 public:
  // Receives one layer's part of parameters().gradients(), weight and bias together, as soon as the
  // work that writes it is queued on the current stream. The last layer comes first.
  using GradientHook = std::function<void(const Tensor& gradients)>;

  MlpTrainer(const Weights& weights, const MlpWidths& widths, Device device,
             const MlpTraining& training);

  // compute_gradients and update in one, which may leave parameters().gradients() unwritten.
  void step(const MlpBatch& batch);

  void compute_gradients(const MlpBatch& batch, const GradientHook& queued = nullptr);
  void update() { optimizer_.step(); }

  const Mlp& model() const { return model_; }
  const ParameterSet& parameters() const { return parameters_; }
  // Whether the fused kernels would take this batch.
  bool fuses(const MlpBatch& batch) const {
    return training_.math != MlpMath::kPlain && fused_.takes(batch);
  }
  int64_t steps() const { return optimizer_.steps(); }
  MemoryWeights weights() const { return parameters_.snapshot(0); }

 private:
  void require_batch(const MlpBatch& batch) const;
  std::vector<DropoutMask> dropout_masks(const MlpBatch& batch) const;
  Tensor gradients_of(size_t layer) const;

  MlpTraining training_;
  Mlp model_;
  ParameterSet parameters_;
  Optimizer optimizer_;
  FusedMlp fused_;
};

}  // namespace onecu
