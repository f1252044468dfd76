// The maximum over each cloud of an MlpChain that starts at the points, with the products left out
// that cannot change it; see docs/pruning.md. The maxima have the dense kernel's bits.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/chain_bounds.h"
#include "ops/points/mlp_chain.h"
#include "ops/points/point_batch.h"

namespace onecu {

// Whether the last layer may have this activation.
bool can_prune_through(const ChainActivation& activation);

// The multiply-adds for each point, from which it is decided where pruning pays.
struct ChainWork {
  int64_t last_inputs;
  int64_t last_layer, chain;
  int64_t model;  // All its layers on the points, this chain's included.

  // `widths` starts with the points' channels.
  static ChainWork of(const std::vector<int64_t>& widths, int64_t model);

  // Whether the last layer is large enough, and enough of the chain.
  bool can_gain() const;
  // Whether the clouds are large enough to gain, and the batch so large that giving up would add
  // at most 15% to the model's time.
  bool pays_for(const Clouds& clouds, int multiprocessors) const;
};

class ChainPruner {
 public:
  // The chain must be on a GPU and outlive this. It has two layers or more, none with a LayerNorm.
  // The first reads only the points, and the last has the same weights and biases for every cloud.
  explicit ChainPruner(const MlpChain& chain);

  // As MlpChain::raise_to_group_max, for a batch of clouds. Without `tiles`, nothing is left out.
  void raise_to_cloud_max(const Tensor& maxima, const ChainBatch& batch, const Tiles* tiles) const;

 private:
  void launch(const ChainArgs& args, const Segments& segments, const Tiles& tiles) const;

  const MlpChain& chain_;
  TensorOf<EightHalves> rows_;
  TensorOf<PooledChannel> channels_;
  Tensor inverse_norms_;
  bool is_finite_;  // Whether all the last layer's weights and biases are.
};

}  // namespace onecu
