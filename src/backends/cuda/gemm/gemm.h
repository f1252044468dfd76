#pragma once

#include "backends/gemm_args.h"

namespace onecu {
namespace cuda {

void gemm(const GemmArgs& args);

}  // namespace cuda
}  // namespace onecu
