#include "ops/training/head_layer.h"

#include "backends/cuda/head/head_training.h"
#include "ops/binary.h"
#include "ops/linear.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/launch_pdl.cuh"
#endif

namespace onecu {

#if ONECU_WITH_CUDA
namespace {

// Other shapes go to the plain ops, which also say what is wrong with them.
bool fits_head_kernel(const Tensor& input, const Tensor& weight, int summed_dim) {
  return input.device() == Device::kCuda && weight.device() == Device::kCuda &&
         cuda::has_pdl_and_clusters() && input.rank() == 2 && input.size(0) >= 2 &&
         input.size(0) <= cuda::kMostHeadTrainingRows && input.size(1) == weight.size(summed_dim) &&
         weight.elements() < (1 << 24);
}

cuda::HeadProduct head_product_of(const Tensor& input, const Tensor& weight, int summed_dim,
                                  const Tensor& result) {
  const int in = static_cast<int>(weight.size(1));
  return {input.data(),
          weight.data(),
          static_cast<int>(input.size(0)),
          static_cast<int>(result.size(1)),
          static_cast<int>(input.size(1)),
          summed_dim == 1 ? in : 1,
          summed_dim == 1 ? 1 : in,
          result.data()};
}

cuda::HeadNorm head_norm_of(const NormalizedBatch& batch, const BatchNormParameters& norm) {
  norm.require_input(batch.x.size(1), batch.x.device());
  return {norm.weight.data(),      norm.bias.data(), norm.running_mean.data(),
          norm.running_var.data(), norm.eps,         norm.momentum,
          batch.x.data(),          batch.y.data(),   batch.statistics.data()};
}

}  // namespace
#endif

Tensor head_linear(const Tensor& x, const Affine& affine, const Tensor& addend) {
  affine.require_input("linear", x.size(-1), x.device());
  require(!addend.defined() || addend.shape() == Shape{affine.out()}, "linear: cannot add ",
          addend.shape(), " to ", affine.out(), " outputs");
#if ONECU_WITH_CUDA
  if (fits_head_kernel(x, affine.weight, 1)) {
    Tensor y({x.size(0), affine.out()}, x.device());
    cuda::head_product(head_product_of(x, affine.weight, 1, y), affine.bias.data(), addend.data());
    return y;
  }
#endif
  Tensor y = linear(x, affine, Activation::kNone, SumOrder::kFastest);
  if (addend.defined()) add_(y, addend);
  return y;
}

NormalizedBatch head_linear_norm_relu(const Tensor& x, const Affine& affine,
                                      const BatchNormParameters& norm) {
  affine.require_input("linear", x.size(-1), x.device());
#if ONECU_WITH_CUDA
  if (fits_head_kernel(x, affine.weight, 1)) {
    const Shape shape{x.size(0), affine.out()};
    NormalizedBatch batch{Tensor(shape, x.device()), Tensor(shape, x.device()),
                          Tensor({2, affine.out()}, x.device()), Activation::kRelu};
    cuda::head_product_then_norm(head_product_of(x, affine.weight, 1, batch.x), affine.bias.data(),
                                 head_norm_of(batch, norm));
    return batch;
  }
#endif
  return batch_norm_training(linear(x, affine, Activation::kNone, SumOrder::kFastest), norm,
                             Activation::kRelu);
}

Tensor head_backward_input(const Tensor& dy, const Tensor& weight) {
#if ONECU_WITH_CUDA
  if (fits_head_kernel(dy, weight, 0)) {
    Tensor dx({dy.size(0), weight.size(1)}, dy.device());
    cuda::head_product(head_product_of(dy, weight, 0, dx), nullptr, nullptr);
    return dx;
  }
#endif
  return linear_backward_input(dy, weight);
}

Tensor head_backward_through_norm(const Tensor& dy, const Tensor& weight,
                                  const NormalizedBatch& before, const BatchNormParameters& norm,
                                  const BatchNormGradients& gradients) {
#if ONECU_WITH_CUDA
  if (fits_head_kernel(dy, weight, 0) && before.activation == Activation::kRelu &&
      before.x.shape() == Shape{dy.size(0), weight.size(1)}) {
    require_gradient_of("batch_norm", norm.weight, gradients.weight);
    require_gradient_of("batch_norm", norm.bias, gradients.bias);
    Tensor dx(before.x.shape(), dy.device());
    cuda::head_product_then_norm_backward(head_product_of(dy, weight, 0, dx),
                                          head_norm_of(before, norm), gradients.weight.data(),
                                          gradients.bias.data());
    return dx;
  }
#endif
  return batch_norm_backward(before, linear_backward_input(dy, weight), norm, gradients);
}

}  // namespace onecu
