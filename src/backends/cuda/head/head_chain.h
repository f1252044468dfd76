// All the steps between two point passes in one launch, for a batch of a few clouds. Each gives the
// bits that it gives as a kernel of its own. From sm_80 on.
#pragma once

#include "backends/cuda/head/gemm_bf16x3.h"

namespace onecu {
namespace cuda {

struct ChainStep {
  enum Kind {
    kFinish,        // y = x.
    kLinear,        // gemm_bf16x3.
    kTransform3x3,  // PackTransformedElement.
    kFold,          // fold_bf16x3.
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
  Bf16x3Layer linear;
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

// The blocks number themselves by counting up from `ticket_counter`, a float of minus infinity
// that only this launch uses. With `pdl` they do so while the kernel before still runs, so that
// kernel must not be the one that writes the counter.
void run_head_chain(const HeadChain& chain, float* ticket_counter, bool pdl);

}  // namespace cuda
}  // namespace onecu
