// What the BP_GPU class does: a ReLU regression network, trained in bunches by its update rule.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ranks.h"
#include "training/mlp_training.h"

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

  RandomKey noise_of(int64_t step) const { return RandomKey(seed).fork(step); }
};

// One pass over `batches`. Throws if a setting is out of range.
TrainingSetup bp_training(const std::vector<BpLayer>& layers, Device device,
                          const BpTraining& training, std::shared_ptr<BatchSource> batches,
                          Ranks& ranks = Ranks::alone());

// The weights of such a graph, not scaled for dropout. Throws if its `steps` have diverged.
std::vector<BpLayer> bp_layers_of(const Graph& graph, int64_t steps);

}  // namespace onecu
