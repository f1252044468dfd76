// All the steps between two point passes in one launch, for a batch of a few clouds. Each gives the
// bits that it gives as a kernel of its own. From sm_80 on.
#pragma once

#include "backends/cuda/head/gemm_bf16x3.h"

namespace onecu {
namespace cuda {

struct ChainStep {
  enum Kind {
    kFinish,        // y = x.
    kLinear,        // split_linear.
    kTransform3x3,  // PackTransformedElement.
    kFold,          // split_fold.
    kLogSoftmax,    // SoftmaxRow.
  };
  static constexpr int kMaxRowWidth = 1024;  // Of x, for all but kFold.

  // [clouds, width]. With a bias, these are maxima, and finished_maximum is applied to them.
  struct Input {
    const float* values;
    int width;
    const float* bias;
    Activation activation;
    bool awaited;  // It is the y of an earlier step of the chain.
  };

  Kind kind;
  Input x;
  void* y;  // Must be filled with minus infinity beforehand, if a later step awaits it.
  SplitLayer linear;
  // Of kTransform3x3 and kFold.
  const float* weight;  // [out, in]
  int out, in;
  PackLayout layout;
};

struct HeadChain {
  static constexpr int kMaxClouds = 8;
  static constexpr int kMaxSteps = 6;

  int clouds;
  int count;
  ChainStep steps[kMaxSteps];
};

void run_head_chain(const HeadChain& chain);

}  // namespace cuda
}  // namespace onecu
