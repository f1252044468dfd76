// The end of a layer chain, where its values leave in fp32 and their gradient comes back.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// [rows, width]: the activations of the winners if there are any, or else of z.
struct ChainOutput {
  Rows z;
  const float* winners;
  const ActivationMap* maps;
  int rows, width;
};

void write_output(const ChainOutput& output, float* y);

// Of the sums that take_output_gradient writes.
int output_gradient_parts(const ChainOutput& output);

// From the gradient at the output, writes g and its sums: to `winners` as it is if the layer is
// pooled, or else to `g` times *scale.
void take_output_gradient(const ChainOutput& output, const float* dy, const Rows& g, float* scale,
                          float* winners, const PartialSums& sums);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
