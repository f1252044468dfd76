// What becomes of a gradient once it is known: an optimiser takes it, or it is written out.
#pragma once

#include "backends/descent_rules.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

enum class Fate { kWritten, kSgd, kAdam };

// One tensor's place in each of the arrays.
struct Learner {
  float *gradients, *values, *first, *second;
  Descent::Rules rules;

  __device__ __forceinline__ Learner(const Descent& descent, const Descent::Rules& own_rules,
                                     const float* tensor, float* gradient)
      : gradients(gradient),
        values(descent.values + (tensor - descent.values)),
        first(descent.first + (tensor - descent.values)),
        second(descent.second + (tensor - descent.values)),
        rules(own_rules) {}
};

// What the optimiser holds for kWidth neighbouring values. Load several before settling any, so
// that the loads overlap.
template <Fate kFate, int kWidth>
class Held {
 public:
  struct alignas(4 * kWidth) Run {
    float at[kWidth];
  };

  __device__ __forceinline__ void load(const Learner& tensor, int place) {
    if (kFate != Fate::kWritten)
      value_ = run(tensor.values, place), first_ = run(tensor.first, place);
    if (kFate == Fate::kAdam) second_ = run(tensor.second, place);
  }

  __device__ __forceinline__ void settle(const Learner& tensor, int place, const Run& gradient,
                                         bool exists) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (kFate == Fate::kSgd) tensor.rules.sgd(value_.at[i], gradient.at[i], first_.at[i]);
      if (kFate == Fate::kAdam)
        tensor.rules.adam(value_.at[i], gradient.at[i], first_.at[i], second_.at[i]);
    }
    if (!exists) return;
    if (kFate == Fate::kWritten) run(tensor.gradients, place) = gradient;
    if (kFate != Fate::kWritten)
      run(tensor.values, place) = value_, run(tensor.first, place) = first_;
    if (kFate == Fate::kAdam) run(tensor.second, place) = second_;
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
