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

// With dy the gradient at the pair's output, that at its input is
// dy folded.weight + (x - input.mean) matrix + constant.
struct InputCorrection {
  Tensor matrix;    // [in, in]
  Tensor constant;  // [in]
};

enum class InputGradient { kNeeded, kUnused };

// From the moments of dy with the input, writes the parameters' gradients. That of the layer's bias
// is zero, since the BatchNorm takes the mean away.
InputCorrection moment_norm_backward(const FoldedBatch& folded, const Moments& dy,
                                     const Tensor& layer_weight, const BatchNormParameters& norm,
                                     const Tensor& weight_gradient,
                                     const BatchNormGradients& norm_gradients, InputGradient input);

}  // namespace onecu
