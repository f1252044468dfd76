// The dispatch that the matrix-product ops share.
#pragma once

#include "backends/cpu/gemm.h"
#include "backends/cuda/gemm/gemm.h"
#include "backends/cuda/gemm/gemm_split_k.h"
#include "core/cuda_check.h"
#include "core/device.h"

namespace onecu {

inline void gemm(Device device, const GemmArgs& args, SumOrder order = SumOrder::kFixed) {
  if (args.batches * args.m * args.n == 0) return;
  if (device == Device::kCpu) {
    cpu::gemm(args);
  } else {
    const bool split = order == SumOrder::kFastest && cuda::gains_from_split_k(args);
    static_cast<void>(split);  // In a build without CUDA.
    ONECU_CUDA_ONLY(split ? cuda::gemm_split_k(args) : cuda::gemm(args));
  }
}

}  // namespace onecu
