#pragma once

#include "backends/cuda/point_mlp/training/layer_forward_wgmma.h"
#include "backends/cuda/point_mlp/training/point_products_wmma.h"

namespace onecu {
namespace cuda {

// The backward pass of a layer that wgmma_takes_layer allows. The gradient at its output,
//
//   dy = the addends + matrix (y - centre) + constant, and zero where a ReLU made y zero,
//
// is never stored. It goes into `products`, and into passed = dy weight.
struct LayerBackwardArgs {
  // For a layer, a is dy and b is x; for a transform, a is x and b is dy. Of dy, it has the sizes
  // and the scale, which is the least of the addends'.
  PointProductsArgs products;
  // These and `weight` must be older than the last kernel on the stream. Only a matrix or a ReLU
  // makes it read y.
  HalfRows x, y;
  bool after_relu;
  const float* weight;  // As in LayerForwardArgs.
  bool is_transform;
  // The second one's data may be null, and must be if y has more than 64 channels. Only the first
  // may be sparse.
  HalfRows addends[2];
  float* merged_scale;                      // With two addends, dy's scale is written here.
  const float *matrix, *centre, *constant;  // All three may be null.
  HalfRows passed;                          // In dy's scale. Its data may be null.
};

void layer_backward_wgmma(const LayerBackwardArgs& args);

}  // namespace cuda
}  // namespace onecu
