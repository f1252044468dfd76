#include "ops/training/point_backward.h"

#include "backends/cuda/point_mlp/training/layer_backward_wgmma.h"
#include "backends/moment_gradient.h"
#include "core/newest_arch.h"
#include "ops/fill.h"
#include "ops/training/point_linear.h"

namespace onecu {
namespace {

#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 90
bool hopper_takes(const PointMatrix& x, const PointMatrix& y, bool is_transform) {
  return x.is_half() &&
         cuda::wgmma_takes_layer(x.half_rows().stride, y.half_rows().stride, is_transform);
}

// Returns dy times the weight. With a `layer`, `result` gets moments, and otherwise each cloud's
// products.
PointMatrix pass_back_on_hopper(const PointMatrix& x, const PendingGradient& dy,
                                const Tensor& weight, const MomentNormBackward* layer,
                                const Moments& result, InputGradient input) {
  const bool has_two = dy.addends.size() == 2;
  PointMatrix gradient = dy.addends[0];  // For its sizes and its scale.
  if (has_two) gradient.scale = Tensor({1}, x.device());
  PointMatrix passed = input == InputGradient::kNeeded ? x.alike(x.width) : PointMatrix();
  passed.scale = gradient.scale;
  passed.written_from_the_end = !gradient.written_from_the_end;

  cuda::LayerBackwardArgs args{};
  args.x = x.half_rows();
  args.y = (dy.is_complete() ? gradient : dy.value).half_rows();
  args.after_relu = dy.value.after_relu;
  args.weight = weight.data();
  args.is_transform = layer == nullptr;
  args.addends[0] = dy.addends[0].half_rows();
  if (has_two) args.addends[1] = dy.addends[1].half_rows();
  args.merged_scale = gradient.scale.data();
  args.matrix = dy.correction.matrix.data();
  args.centre = dy.correction.centre.data();
  args.constant = dy.correction.constant.data();
  args.passed = passed.half_rows();
  args.products.segments = x.batch.segments();
  args.products.a = args.is_transform ? args.x : gradient.half_rows();
  args.products.b = args.is_transform ? gradient.half_rows() : args.x;
  args.products.groups = args.is_transform ? args.products.segments.count : 1;
  args.products.a_mean = result.mean.data();
  args.products.products = result.covariance.data();
  ChannelMomentGradient then{};
  if (layer != nullptr) {
    then = layer->reducer(result);
    args.products.b_mean = layer->folded().input.mean.data();
    args.products.then = &then;
  }
  cuda::layer_backward_wgmma(args);
  return passed;
}
#else
bool hopper_takes(const PointMatrix& /*x*/, const PointMatrix& /*y*/, bool /*is_transform*/) {
  return false;
}

template <class... Arguments>
PointMatrix pass_back_on_hopper(const Arguments&... /*arguments*/) {
  fail("this build has no kernels for sm_90");
}
#endif

}  // namespace

PointMatrix PendingGradient::resolved() const {
  const PointMatrix& first = addends[0];
  if (is_complete()) return first;
  const Shape square{value.width, value.width};
  const Tensor matrix =
      correction.matrix.defined() ? correction.matrix : zeros(square, value.device());
  const PointTerm own{&value, matrix, WeightOrder::kOutByIn, correction.centre};
  if (addends.size() == 1)
    return point_gradient(value, {own}, correction.constant, &first, first.scale);
  const PointTerm second{&addends[1], identity(square, value.device()), WeightOrder::kOutByIn, {}};
  return point_gradient(value, {second, own}, correction.constant, &first, addends[1].scale);
}

PendingGradient layer_backward(const PointMatrix& x, const PendingGradient& dy,
                               const MomentNormBackward& layer, InputGradient input) {
  const Tensor& weight = layer.folded().weight;
  const PointMatrix& first = dy.addends[0];
  require(first.rows() == x.rows() && weight.shape() == Shape{first.width, x.width},
          "layer_backward: weight ", weight.shape(), " does not suit the points");
  if (hopper_takes(x, first, false) && (dy.addends.size() == 1 || first.width <= 64)) {
    const Moments moments{Tensor({first.width}, x.device()), Tensor(weight.shape(), x.device())};
    const PointMatrix passed = pass_back_on_hopper(x, dy, weight, &layer, moments, input);
    if (input == InputGradient::kUnused) return {};
    return {x, {passed}, layer.correction()};
  }
  const PointMatrix gradient = dy.resolved();
  layer.write_gradients(point_moments(gradient, x, layer.folded().input.mean));
  if (input == InputGradient::kUnused) return {};
  const InputCorrection correction = layer.correction();
  return PendingGradient::complete(
      point_gradient(x,
                     {{&gradient, weight, WeightOrder::kInByOut, {}},
                      {&x, correction.matrix, WeightOrder::kInByOut, correction.centre}},
                     correction.constant, nullptr, gradient.scale));
}

bool fuses_transform_backward(const PointMatrix& x) { return hopper_takes(x, x, true); }

TransformGradients fused_transform_backward(const PointMatrix& x, const PendingGradient& dy,
                                            const Tensor& transforms, InputGradient input) {
  require(fuses_transform_backward(x) && dy.addends[0].rows() == x.rows() &&
              dy.addends[0].width == x.width &&
              transforms.shape() == Shape{x.batch.count(), x.width, x.width},
          "fused_transform_backward: cannot run these points and transforms");
  const Moments products{{}, Tensor(transforms.shape(), x.device())};
  return {pass_back_on_hopper(x, dy, transforms, nullptr, products, input), products.covariance};
}

}  // namespace onecu
