// A pointwise layer and its training-mode BatchNorm, worked out from moments alone, so that the
// layer's own output is never stored. docs/training_kernels.md derives the formulas.
#pragma once

#include <cstdint>

#include "ops/batch_norm_training.h"
#include "ops/training/point_moments.h"

namespace onecu {

// The pair's output is weight (x - input.mean) + the BatchNorm's bias.
struct FoldedBatch {
  Tensor weight;  // [out, in]

  // For the backward pass.
  Moments input;
  int64_t rows;
  Tensor spread;             // The layer's weight times the input's covariance, [out, in].
  Tensor inverse_deviation;  // [out]
};

// Also updates the running statistics.
FoldedBatch fold_batch_statistics(const Affine& layer, const BatchNormParameters& norm,
                                  const Moments& input, int64_t rows);

// With dy the gradient at the pair's output, that at its input x is
// dy folded.weight + matrix (x - centre) + constant.
struct InputCorrection {
  Tensor matrix;    // [in, in], and symmetric.
  Tensor centre;    // [in]
  Tensor constant;  // [in]
};

struct ChannelMomentGradient;

// The pair's backward pass, but for the work on the points. The gradient of the layer's bias is
// zero, since the BatchNorm takes the mean away.
class MomentNormBackward {
 public:
  MomentNormBackward(FoldedBatch folded, Tensor layer_weight, Tensor gamma, Tensor weight_gradient,
                     BatchNormGradients norm_gradients);

  const FoldedBatch& folded() const { return folded_; }

  // From the moments of dy with the input, writes the parameters' gradients.
  void write_gradients(const Moments& dy) const;
  // The same work, for the end of a kernel that makes those moments.
  ChannelMomentGradient reducer(const Moments& dy) const;

  // After either of those.
  InputCorrection correction() const;

 private:
  FoldedBatch folded_;
  Tensor weight_, gamma_, weight_gradient_;
  BatchNormGradients norm_gradients_;
  Tensor pulls_;
};

}  // namespace onecu
