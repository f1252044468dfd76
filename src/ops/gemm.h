// The dispatch that the matrix-product ops share.
#pragma once

#include "backends/cpu/gemm.h"
#include "backends/cuda/gemm/gemm.h"
#include "backends/cuda/gemm/gemm_split_k.h"
#include "core/cuda_check.h"
#include "core/device.h"

namespace onecu {

inline void gemm(Device device, const GemmArgs& args) {
  if (args.batches * args.m * args.n == 0) return;
  if (device == Device::kCpu) {
    cpu::gemm(args);
  } else {
    ONECU_CUDA_ONLY(cuda::gemm(args));
  }
}

inline void gemm(Device device, const GemmArgs& args, SumOrder order) {
  const bool may_split = device == Device::kCuda && order == SumOrder::kFastest;
  if (may_split && args.batches * args.m * args.n != 0 && cuda::gains_from_split_k(args)) {
    ONECU_CUDA_ONLY(cuda::gemm_split_k(args));
  } else {
    gemm(device, args);
  }
}

}  // namespace onecu
