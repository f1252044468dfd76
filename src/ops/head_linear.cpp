#include "ops/head_linear.h"

#include "backends/cuda/split_tf32_product.h"
#include "core/cuda_check.h"
#include "ops/linear.h"

namespace onecu {

Tensor head_linear(const Tensor& x, const Affine& affine, Activation activation,
                   PointKernel kernel) {
  if (!has_mma(kernel) || !cuda::RowProduct::takes_depth(affine.in()) || x.size(0) == 0) {
    return linear(x, affine, activation);
  }
  affine.require_input("linear", x.size(1), x.device());
  Tensor y({x.size(0), affine.out()}, x.device());
  ONECU_CUDA_ONLY(
      cuda::split_tf32_linear({x.data(), affine.weight.data(), static_cast<int>(x.size(0)),
                               static_cast<int>(affine.out()), static_cast<int>(affine.in())},
                              affine.bias.data(), activation, y.data()));
  return y;
}

}  // namespace onecu
