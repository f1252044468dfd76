#pragma once

#include "backends/cuda/point_mlp/split/fp16x3.h"

namespace onecu {
namespace cuda {

// Scales and splits the fma kernel's weight of a layer other than the first into `split`.
void split_shared_weight(const PackedLayer& plain, const PackedLayer& split, const int* exponents,
                         int layer);

// Chooses each cloud's shifts, and fills in what `split` has for each cloud: the biases, the maxima
// and every weight with a cloud_stride, which the first layer's must have.
void scale_for_clouds(const SplitPass& pass);

}  // namespace cuda
}  // namespace onecu
