// Functions of one element, such as activations. Plain ops and fused kernels share them.
#pragma once

#include <cmath>

#include "core/scalar.h"

namespace onecu {

// docs/graph_format.md says what `a` and `b` mean to each.
enum class PointwiseFunction {
  kAffine,
  kClamp,
  kLeakyRelu,
  kElu,
  kGelu,
  kGeluTanh,
  kSilu,
  kMish,
  kHardswish,
  kSoftplus,
  kTanh,
  kSigmoid,
  kExp,
  kLog,
  kSqrt,
  kAbs,
  kPow,
  kGreater,
  kGreaterEqual
};

struct Pointwise {
  PointwiseFunction function;
  float a, b;

  // As in PyTorch, a NaN stays a NaN in every function but the two comparisons.
  ONECU_HOST_DEVICE float operator()(float x) const {
    using F = PointwiseFunction;
    switch (function) {
      case F::kAffine:
        return a * x + b;
      case F::kClamp:
        return clamped(x, a, b);
      case F::kLeakyRelu:
        return x > 0 ? x : a * x;
      case F::kElu:
        return x > 0 ? x : a * expm1f(x);
      case F::kGelu:
        return x * normal_cdf(x);
      case F::kGeluTanh:
        return x * sigmoid(gelu_logit(x));
      case F::kSilu:
        return x * sigmoid(x);
      case F::kMish:
        return x * tanhf(softplus(x));
      case F::kHardswish:
        return x * clamped(x + 3, 0, 6) / 6;
      case F::kSoftplus:
        return softplus(x);
      case F::kTanh:
        return tanhf(x);
      case F::kSigmoid:
        return sigmoid(x);
      case F::kExp:
        return expf(x);
      case F::kLog:
        return logf(x);
      case F::kSqrt:
        return sqrtf(x);
      case F::kAbs:
        return fabsf(x);
      case F::kPow:
        return a == 2 ? x * x : powf(x, a);
      case F::kGreater:
        return x > a ? 1.0F : 0.0F;
      case F::kGreaterEqual:
        return x >= a ? 1.0F : 0.0F;
    }
    return NAN;
  }

  // The derivative at x. At a corner it is the one that PyTorch takes.
  ONECU_HOST_DEVICE float slope(float x) const {
    using F = PointwiseFunction;
    switch (function) {
      case F::kAffine:
        return a;
      case F::kClamp:
        return x >= a && x <= b ? 1.0F : 0.0F;
      case F::kLeakyRelu:
        return x > 0 ? 1.0F : a;
      case F::kElu:
        return x > 0 ? 1.0F : a * expf(x);
      case F::kGelu:
        return normal_cdf(x) + x * kNormalPeak * expf(-0.5F * x * x);
      case F::kGeluTanh:
        return gated_slope(sigmoid(gelu_logit(x)), x * kGeluScale * (1 + 3 * kGeluCubic * x * x));
      case F::kSilu:
        return gated_slope(sigmoid(x), x);
      case F::kMish:
        return tanhf(softplus(x)) + x * tanh_slope(softplus(x)) * sigmoid(x);
      case F::kHardswish:
        return x <= -3 ? 0.0F : (x < 3 ? x / 3 + 0.5F : 1.0F);
      case F::kSoftplus:
        return sigmoid(x);
      case F::kTanh:
        return tanh_slope(x);
      case F::kSigmoid:
        return sigmoid(x) * sigmoid(-x);
      case F::kExp:
        return expf(x);
      case F::kLog:
        return 1 / x;
      case F::kSqrt:
        return 0.5F / sqrtf(x);
      case F::kAbs:
        return x > 0 ? 1.0F : (x < 0 ? -1.0F : 0.0F);
      case F::kPow:
        return a == 0 ? 0.0F : a * powf(x, a - 1);
      case F::kGreater:
      case F::kGreaterEqual:
        return 0;
    }
    return NAN;
  }

 private:
  static constexpr float kNormalPeak = 0.3989422804F;  // 1 / sqrt(2 pi)
  static constexpr float kGeluScale = 1.5957691216F;   // 2 sqrt(2 / pi)
  static constexpr float kGeluCubic = 0.044715F;

  ONECU_HOST_DEVICE static float clamped(float x, float lower, float upper) {
    const float raised = x < lower ? lower : x;
    return raised > upper ? upper : raised;
  }
  ONECU_HOST_DEVICE static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
  ONECU_HOST_DEVICE static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }
  ONECU_HOST_DEVICE static float normal_cdf(float x) { return 0.5F * erfcf(-0.7071067812F * x); }
  ONECU_HOST_DEVICE static float gelu_logit(float x) {
    return kGeluScale * x * (1 + kGeluCubic * x * x);
  }
  ONECU_HOST_DEVICE static float tanh_slope(float x) { return 1 - tanhf(x) * tanhf(x); }
  // Of x sigmoid(g(x)), given that sigmoid and x g'(x).
  ONECU_HOST_DEVICE static float gated_slope(float gate, float x_times_inner_slope) {
    return gate + gate * (1 - gate) * x_times_inner_slope;
  }
};

}  // namespace onecu
