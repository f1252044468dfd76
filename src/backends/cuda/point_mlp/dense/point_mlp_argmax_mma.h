#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

// Given the maxima that the mma or the wgmma kernel found, it lowers winners[c, j] to the index, in
// cloud c, of each point that gives maxima[c, j]. From sm_80 on; the layers are as for the mma
// kernel.
void point_mlp_argmax_mma(const PointMlpArgs& args, unsigned* winners);

}  // namespace cuda
}  // namespace onecu
