#pragma once

#include "backends/mlp_chain_args.h"

namespace onecu {
namespace cpu {

// The plain twin of cuda::mlp_chain_wgmma. It takes one row at a time, and rounds as that does.
void mlp_chain(const ChainArgs& args, ChainShape shape);

}  // namespace cpu
}  // namespace onecu
