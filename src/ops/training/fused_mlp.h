// An MLP's training pass on squared error, in a few tensor-core kernels. docs/mlp_kernels.md
// explains them; the plain ops of models/mlp.h are their twin.
#pragma once

#include <functional>
#include <vector>

#include "backends/mlp_args.h"
#include "backends/optimizer_rules.h"
#include "ops/affine.h"

namespace onecu {

// Samples that lie on the network's device. A batch may have any number of rows, even none.
struct MlpBatch {
  Tensor inputs;   // [samples, first width]
  Tensor targets;  // [samples, last width]
  // The samples to take, such as a slice of a shuffled order. If undefined, all are taken.
  IndexTensor rows;
  // The loss is this times the sum, over rows and outputs, of (prediction - target)^2.
  float loss_scale = 1;

  int64_t size() const { return rows.defined() ? rows.elements() : inputs.size(0); }
};

class FusedMlp {
 public:
  // Each holds views of a ParameterSet, which must outlive this object.
  struct Layer {
    Affine values;
    Affine gradients;
  };

  // With `split`, an operand keeps what tf32 rounds away, for about fp32's accuracy.
  FusedMlp(const std::vector<Layer>& layers, bool split);

  // If not, use the twin. The batch's shapes must suit the layers.
  bool takes(const MlpBatch& batch) const;

  // Calls `queued` after each layer's, from the last to the first.
  void write_gradients(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                       const std::function<void(size_t layer)>& queued) const;
  // Applies the gradients, and does not write them.
  void update_weights(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                      const OptimizerStep& optimizer) const;

 private:
  struct Pass;

  Pass begin(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks) const;

  MlpPassArgs network_{};  // With no layers, if the kernels cannot run it.
  int64_t floats_per_row_ = 0;
};

}  // namespace onecu
