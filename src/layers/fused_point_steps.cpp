#include "layers/fused_point_steps.h"

#include <utility>
#include <vector>

#include "ops/points/transform_backward.h"
#include "ops/training/point_linear.h"

namespace onecu {
namespace {

FoldedBatch fold_for_batch(const Block<Conv1d>& block, const PointMatrix& x) {
  return fold_batch_statistics({block.layer.weight, block.layer.bias}, block.norm.parameters,
                               point_moments(x), x.rows());
}

InputCorrection write_gradients(const Block<Conv1d>& block, const FoldedBatch& folded,
                                const Moments& dy, InputGradient input) {
  return moment_norm_backward(folded, dy, block.layer.weight, block.norm.parameters,
                              block.layer.weight_gradient, block.norm.gradients, input);
}

}  // namespace

FusedPointSteps::Lift::Lift(const Block<Conv1d>& block, const Points& x, const Recorder& record)
    : block_(block),
      x_(x),
      folded_(fold_for_batch(block, x)),
      y_(point_linear({&x, folded_.weight, WeightOrder::kOutByIn, folded_.input.mean},
                      block.norm.parameters.bias, block.activation())) {
  if (record.on() && y_.after_relu) record(block.prefix(), block.names().relu, y_.values());
}

PointMatrix FusedPointSteps::Lift::backward(const Points& dy, InputGradient input) const {
  const Tensor& mean = folded_.input.mean;
  const InputCorrection correction =
      write_gradients(block_, folded_, point_moments(dy, x_, mean), input);
  if (input == InputGradient::kUnused) return {};
  return point_gradient(x_,
                        {{&dy, folded_.weight, WeightOrder::kInByOut, {}},
                         {&x_, correction.matrix, WeightOrder::kInByOut, mean}},
                        correction.constant, nullptr, dy.scale);
}

FusedPointSteps::Pool::Pool(const Block<Conv1d>& block, const Points& x, const Recorder& record)
    : block_(block),
      folded_(fold_for_batch(block, x)),
      argmax_(point_argmax(x, folded_.weight, folded_.input.mean, block.norm.parameters.bias,
                           block.activation())) {
  if (!record.on()) return;
  // A batch has few enough rows for a float to number them exactly.
  const std::vector<int32_t> rows = argmax_.rows.to_vector();
  record(block.prefix(), "pool.rows",
         Tensor::from_vector({rows.begin(), rows.end()}, output().shape(), Device::kCpu));
}

PointMatrix FusedPointSteps::Pool::backward(const Tensor& dy) const {
  const Tensor gated = block_.activation() == Activation::kRelu ? Relu::backward(output(), dy) : dy;
  const ArgmaxGradient gradient = argmax_gradient(argmax_, gated);
  const InputCorrection correction =
      write_gradients(block_, folded_, gradient.moments, InputGradient::kNeeded);
  const PointMatrix& x = argmax_.x;
  PointMatrix dx =
      point_gradient(x, {{&x, correction.matrix, WeightOrder::kInByOut, folded_.input.mean}},
                     correction.constant, nullptr, gradient.scale);
  add_to_argmax_rows(argmax_, gated, dx);
  return dx;
}

FusedPointSteps::Align::Align(Points x, const Tensor& transforms, const std::string& /*name*/,
                              const Recorder& /*record*/)
    : x_(std::move(x)),
      k_(transforms.size(1)),
      transforms_(resize_transforms(transforms, x_.width)) {}

PointMatrix FusedPointSteps::Align::output() const { return point_transform(x_, transforms_); }

Tensor FusedPointSteps::Align::backward_to_transforms(const Points& dy) const {
  return resize_transforms(cloud_products(x_, dy), k_);
}

PointMatrix FusedPointSteps::Align::backward_to_points(const Points& dy,
                                                       const Points& addend) const {
  return point_gradient(x_, {{&dy, transforms_, WeightOrder::kOutByIn, {}}}, {}, &addend, dy.scale);
}

}  // namespace onecu
