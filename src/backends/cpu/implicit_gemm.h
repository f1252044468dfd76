#pragma once

#include "backends/implicit_gemm_args.h"

namespace onecu {
namespace cpu {

void implicit_gemm(const ImplicitGemmArgs& args);

}  // namespace cpu
}  // namespace onecu
