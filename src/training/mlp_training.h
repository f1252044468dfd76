// What onecu-mlp and onecu-speech put into a GraphTrainer.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "models/mlp.h"
#include "training/graph_trainer.h"

namespace onecu {

// How a training step multiplies. The CPU, and cards before Ampere, take the plain step for all.
enum class MlpMath {
  kPlain,  // fp32 products without tensor cores. They define what the others mean.
  kFp32,   // Fused kernels on tensor cores, with each operand split to keep about 20 bits.
  kTf32,   // The same kernels, with each operand rounded to tf32's 11 bits.
};

// Takes "plain", "fp32" or "tf32".
MlpMath mlp_math_named(const std::string& name);
Rules mlp_training_rules(MlpMath math);

// BP_GPU's rule, D = momentum D - (1 - momentum) rate (gradient + weight_cost W) and W += D, with
// no cost on biases. BP_GPU's gradient is that of a loss_scale of 1 / rows^2.
OptimizerOptions damped_momentum(double rate, double momentum, double weight_cost);

struct MlpTraining {
  OptimizerOptions optimizer{OptimizerKind::kAdam};
  float loss_scale = 1;  // Of the summed squared error.
  MlpMath math = MlpMath::kFp32;
};

// At a constant rate. `batches` may be null for a caller that only takes steps by itself.
TrainingSetup mlp_training(const Graph& graph, const MlpTraining& training,
                           std::shared_ptr<BatchSource> batches, int64_t epochs,
                           Ranks& ranks = Ranks::alone());

// This rank's run of a batch: of `rows` of the two tables, or of all their rows if that is
// undefined.
TrainingBatch share_of_rows(const Tensor& inputs, const Tensor& targets, const IndexTensor& rows,
                            RandomKey noise, const Ranks& ranks = Ranks::alone());

}  // namespace onecu
