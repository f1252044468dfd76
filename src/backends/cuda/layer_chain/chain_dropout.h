// A dropout inside a layer chain stores no mask. It copies z, with NaN for each dropped value.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"
#include "core/random.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// The key lies on the GPU, so that a CUDA graph can be replayed with another.
void store_key(RandomKey key, RandomKey* to);

// Drops the values that fill_dropout_mask would, in a mask of [rows, width].
void drop_values(const Rows& z, int rows, int width, float probability, const RandomKey* key,
                 const Rows& result);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
