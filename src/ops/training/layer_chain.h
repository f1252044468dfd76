// A run of linear layers in a training step, each with an optional BatchNorm and ReLU, in fp16 on
// Hopper. The plain ops define its results, and docs/layer_chain.md explains it.
#pragma once

#include <vector>

#include "core/random.h"
#include "ops/batch_norm_training.h"
#include "ops/training/joined_input.h"

namespace onecu {

// A dropout after a ReLU. Its key is set before each step, and may change between replays.
class ChainDropout {
 public:
  explicit ChainDropout(float drop_probability) : probability(drop_probability), stored_key_(1) {}

  void set_key(RandomKey key);
  const RandomKey* stored_key() const { return stored_key_.data(); }
  // For dumps: what the values are multiplied by.
  Tensor mask(const Shape& shape) const;

  const float probability;  // Below 1.

 private:
  RandomKey key_{0};
  Scratch<RandomKey> stored_key_;
};

struct TrainedLayer {
  Affine affine, gradients;
  const BatchNormParameters* norm;           // May be null.
  const BatchNormGradients* norm_gradients;  // Null for a frozen one, which stays in eval mode.
  Activation activation;
  const ChainDropout* dropout;  // May be null.
};

class LayerChain {
 public:
  static constexpr size_t kMostLayers = cuda::layer_chain::kMostLayers;
  static constexpr size_t kMostParts = cuda::layer_chain::kMostParts;
  // Each part may be padded with seven columns, and their sum with eight more.
  static constexpr int64_t kWidestLayer = cuda::layer_chain::kMostChannels - 8 * (kMostParts + 1);

  static bool pools_groups_of(int64_t size);

  // Runs the forward pass, which updates the running statistics. Unless `group_size` is 0, a
  // maximum over groups of that many rows follows the last layer, which then has no dropout.
  LayerChain(const std::vector<TrainedLayer>& layers, std::vector<InputPart> parts,
             const CloudLayout& layout, int64_t group_size);

  Tensor output() const;

  // Writes the parameters' gradients, partly on the side stream, and returns one for each part.
  std::vector<Tensor> backward(const Tensor& dy) const;

  // These two are for dumps, and wait for the GPU. The first comes before any dropout, and the
  // second gives the row of each maximum.
  Tensor activations(size_t layer) const;
  Tensor winning_rows() const;

 private:
  struct Stage;
  struct StoredGradient;
  class LayerBackward;

  struct Layer : TrainedLayer {
    Scratch<uint16_t> packed_weight;
    HalfTable z;
    HalfTable kept_z;  // What the next layer reads: z itself, or its copy after a dropout.
    Scratch<cuda::layer_chain::ActivationMap> maps;
    Tensor statistics;
  };

  void pack_weights();
  void forward(size_t layer);
  StoredGradient take_gradient(const Tensor& dy) const;

  JoinedInput input_;
  std::vector<Layer> layers_;
  int64_t group_size_;
  Tensor winners_;
};

}  // namespace onecu
