// The epilogue of a weight's gradient: either the optimiser's update is applied at once, or the
// gradient is written out.
#pragma once

#include "backends/cuda/tile/float_vector.cuh"
#include "backends/optimizer_rules.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

enum class UpdateKind { kWriteGradient, kSgd, kAdam };

// One tensor's place in each of the arrays.
struct ParameterView {
  float *gradients, *values, *first, *second;
  OptimizerStep::Rules rules;

  __device__ __forceinline__ ParameterView(const OptimizerStep& optimizer,
                                           const OptimizerStep::Rules& own_rules,
                                           const float* tensor, float* gradient)
      : gradients(gradient),
        values(optimizer.values + (tensor - optimizer.values)),
        first(optimizer.first + (tensor - optimizer.values)),
        second(optimizer.second + (tensor - optimizer.values)),
        rules(own_rules) {}
};

// What the optimiser holds for kWidth neighbouring values. Load several before updating any, so
// that the loads overlap.
template <UpdateKind kUpdate, int kWidth>
class OptimizerState {
 public:
  using Run = FloatVector<kWidth>;

  __device__ __forceinline__ void load(const ParameterView& tensor, int place) {
    if (kUpdate != UpdateKind::kWriteGradient)
      value_ = run(tensor.values, place), first_ = run(tensor.first, place);
    if (kUpdate == UpdateKind::kAdam) second_ = run(tensor.second, place);
  }

  __device__ __forceinline__ void apply_update(const ParameterView& tensor, int place,
                                               const Run& gradient, bool exists) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (kUpdate == UpdateKind::kSgd) tensor.rules.sgd(value_.at[i], gradient.at[i], first_.at[i]);
      if (kUpdate == UpdateKind::kAdam)
        tensor.rules.adam(value_.at[i], gradient.at[i], first_.at[i], second_.at[i]);
    }
    if (!exists) return;
    if (kUpdate == UpdateKind::kWriteGradient) run(tensor.gradients, place) = gradient;
    if (kUpdate != UpdateKind::kWriteGradient)
      run(tensor.values, place) = value_, run(tensor.first, place) = first_;
    if (kUpdate == UpdateKind::kAdam) run(tensor.second, place) = second_;
  }

 private:
  __device__ static Run& run(float* array, int place) {
    return *reinterpret_cast<Run*>(array + place);
  }

  Run value_{}, first_{}, second_{};
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
