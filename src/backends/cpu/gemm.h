#pragma once

#include "backends/gemm_args.h"

namespace onecu {
namespace cpu {

void gemm(const GemmArgs& args);

}  // namespace cpu
}  // namespace onecu
