// What the BP_GPU class does: a ReLU regression network, trained in bunches by its update rule.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ranks.h"
#include "training/mlp_trainer.h"

namespace onecu {

// In BP_GPU's order, which is that of a .wts file.
struct BpLayer {
  std::vector<float> weights;  // From input j to output o at j * outputs + o.
  std::vector<float> biases;

  int64_t outputs() const { return static_cast<int64_t>(biases.size()); }
  int64_t inputs() const { return static_cast<int64_t>(weights.size()) / outputs(); }
};

// Throws unless each layer takes what the one before it gives.
MlpWidths widths_of(const std::vector<BpLayer>& layers);
MemoryWeights to_mlp_weights(const std::vector<BpLayer>& layers);

struct BpTraining {
  int64_t bunch_size = 128;  // Over all ranks.
  double rate = 1;
  double momentum = 0;
  double weight_cost = 0;
  MlpDropout dropout;
  uint64_t seed = 0;  // Of dropout.
  MlpMath math = MlpMath::kFp32;
};

// Samples are the rows of two tensors on the trainer's device. Every rank gives the same ones.
class BpTrainer {
 public:
  BpTrainer(const std::vector<BpLayer>& layers, Device device, const BpTraining& training,
            Ranks& ranks = Ranks::alone());

  // Queues a step for each whole bunch, in order. It leaves out the rows after the last one.
  void train(const Tensor& inputs, const Tensor& targets);
  // The squared error, summed over all rows and outputs.
  double cross_validate(const Tensor& inputs, const Tensor& targets) const;
  // Not scaled for dropout. Throws if training has diverged.
  std::vector<BpLayer> layers() const;

  const Mlp& model() const { return trainer_.model(); }
  int64_t steps() const { return trainer_.steps(); }

 private:
  int64_t bunch_size_;
  Ranks& ranks_;
  MlpTrainer trainer_;
};

}  // namespace onecu
