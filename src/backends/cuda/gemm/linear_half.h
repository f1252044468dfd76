// The fp16 linear layer on each tier of tensor cores.
#pragma once

#include "backends/half_gemm_args.h"

namespace onecu {
namespace cuda {

struct LinearHalfKernels {
  void (*store)(const DenseLoader& x, const HalfWeights& weights,
                const BiasActivationEpilogue& epilogue);
  void (*segment_max)(const DenseLoader& x, const HalfWeights& weights,
                      const SegmentMaxEpilogue& epilogue);
};

LinearHalfKernels linear_half_wgmma();  // For sm_90a.
LinearHalfKernels linear_half_mma();    // For sm_80 and later.
LinearHalfKernels linear_half_wmma();   // For sm_70 and later.

}  // namespace cuda
}  // namespace onecu
