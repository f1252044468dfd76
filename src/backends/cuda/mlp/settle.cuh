// What becomes of a gradient once it is known. The optimiser's rule takes it, or, if
// descent.values is null, it is written out.
#pragma once

#include "backends/cuda/mlp/operands.cuh"
#include "backends/descent_rules.h"
#include "backends/mlp_args.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

__device__ __forceinline__ void apply(const Descent& descent, const Descent::Rules& rules,
                                      float gradient, float& value, float& first, float& second) {
  if (descent.second != nullptr) {
    rules.adam(value, gradient, first, second);
  } else {
    rules.sgd(value, gradient, first);
  }
}

__device__ __forceinline__ void settle_one(const Descent& descent, const Descent::Rules& rules,
                                           const float* parameter, float* kept_gradient,
                                           float gradient) {
  if (descent.values == nullptr) {
    *kept_gradient = gradient;
    return;
  }
  const int64_t i = parameter - descent.values;
  float value = descent.values[i], first = descent.first[i];
  float second = descent.second != nullptr ? descent.second[i] : 0;
  apply(descent, rules, gradient, value, first, second);
  descent.values[i] = value;
  descent.first[i] = first;
  if (descent.second != nullptr) descent.second[i] = second;
}

// kCount runs of four weights, of which those with a place of -1 do not exist. All loads come
// first.
template <int kCount>
__device__ __forceinline__ void settle_fours(const Descent& descent, const MlpLayerArgs& layer,
                                             const int (&places)[kCount],
                                             const Four (&gradients)[kCount]) {
  const int64_t start = layer.weight - descent.values;
  Four value[kCount], first[kCount], second[kCount] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (places[i] < 0 || descent.values == nullptr) continue;
    value[i] = four_at(descent.values + start + places[i]);
    first[i] = four_at(descent.first + start + places[i]);
    if (descent.second != nullptr) second[i] = four_at(descent.second + start + places[i]);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (places[i] < 0) continue;
    if (descent.values == nullptr) {
      four_at(layer.weight_gradient + places[i]) = gradients[i];
      continue;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      apply(descent, descent.weights, gradients[i].at[j], value[i].at[j], first[i].at[j],
            second[i].at[j]);
    }
    four_at(descent.values + start + places[i]) = value[i];
    four_at(descent.first + start + places[i]) = first[i];
    if (descent.second != nullptr) four_at(descent.second + start + places[i]) = second[i];
  }
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
