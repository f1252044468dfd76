#pragma once

#include "backends/implicit_gemm_args.h"

namespace onecu {
namespace cuda {

void implicit_gemm(const ImplicitGemmArgs& args);

}  // namespace cuda
}  // namespace onecu
