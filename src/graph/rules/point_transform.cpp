#include "graph/rules/point_transform.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "graph/nodes/transform.h"
#include "graph/rules/packed_points.h"
#include "ops/training/point_linear.h"
#include "ops/training/point_moments.h"
#include "ops/training/scaled_gradient.h"

namespace onecu {
namespace {

// The gradient at a transform's points. The network that made the matrices reads the same points,
// and its gradient comes later. So this product waits, and then adds that one in its epilogue.
class PendingPointGradient : public PackedPoints {
 public:
  PendingPointGradient(PointMatrix x, PointMatrix dy, Tensor matrices)
      : x_(std::move(x)), dy_(std::move(dy)), matrices_(std::move(matrices)) {}

  bool is_half() const override { return x_.is_half(); }
  PointMatrix matrix() const override { return with(nullptr); }

  Operand plus(const Operand& other) const override {
    const PackedPoints* packed = in(other, is_half() ? Precision::kFp16 : Precision::kFp32);
    if (packed == nullptr) return {};
    const PointMatrix addend = packed->matrix();
    return packed_operand<StoredPoints>(with(&addend));
  }

 private:
  PointMatrix with(const PointMatrix* addend) const {
    return point_gradient(x_, {{&dy_, matrices_, WeightOrder::kOutByIn, {}}}, {}, addend,
                          dy_.scale);
  }

  PointMatrix x_, dy_;
  Tensor matrices_;
};

// The same gradient once a fused kernel has made the product. The step before adds the two.
class PassedPointGradient : public PendingPoints {
 public:
  PassedPointGradient(const PointMatrix& x, const PointMatrix& passed)
      : PendingPoints({x, {passed}, {}}) {}

  Operand plus(const Operand& other) const override {
    const PackedPoints* packed = in(other, Precision::kFp16);
    if (packed == nullptr) return {};
    PendingGradient sum = packed->pending();
    if (sum.addends.size() > 1) sum = PendingGradient::complete(sum.resolved());
    const PendingGradient own = pending();
    sum.value = own.value;
    sum.addends.push_back(own.addends[0]);
    return packed_operand<PendingPoints>(sum);
  }
};

class PointTransformKernel : public Kernel {
 public:
  explicit PointTransformKernel(PointOperands operands) : operands_(operands) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    const PointMatrix x = operands_.input(call);
    const int64_t k = call[1].size(1);
    const Tensor matrices = resize_transforms(call[1], x.width);
    const PointMatrix y = point_transform(x, matrices);
    const auto backward = [this, x, k, matrices,
                           input = input_gradient_of(call)](const Operand& gradient) -> Gradients {
      const bool needs_dx = input == InputGradient::kNeeded;
      const PendingGradient pending = operands_.gradient(gradient, x.batch, {});
      if (fuses_transform_backward(x)) {
        const TransformGradients fused = fused_transform_backward(x, pending, matrices, input);
        return {needs_dx ? packed_operand<PassedPointGradient>(x, fused.passed) : Operand(),
                resize_transforms(fused.transforms, k)};
      }
      const PointMatrix dy = pending.resolved();
      return {needs_dx ? packed_operand<PendingPointGradient>(x, dy, matrices) : Operand(),
              resize_transforms(cloud_products(x, dy), k)};
    };
    return {packed_operand<StoredPoints>(y), [x, backward](const Operand& gradient) {
              if (!x.is_half() || PackedPoints::in(gradient, Precision::kFp16) != nullptr)
                return backward(gradient);
              return backward(packed_operand<StoredPoints>(scaled_gradient(x, gradient.plain())));
            }};
  }

 private:
  PointOperands operands_;
};

// Whether it stays in fp16 although its gradient comes back in fp32, as a segmenter's does from its
// head. Coordinates do not, since their readers would get only the first of their two halves.
bool feeds_only_half_steps(const Site& site, int64_t width) {
  const auto is_half = [](const Step* step) { return step->precision == Precision::kFp16; };
  return !site.is_output && std::all_of(site.readers.begin(), site.readers.end(), is_half) &&
         width > cuda::kMaxSplitWidth && runs_in_half(site.target.gpu, width, width);
}

}  // namespace

Step point_transform_rule(const Site& site) {
  if (site.graph.op<TransformOp>(site.value) == nullptr) return {};
  const Node& node = site.graph[site.value];
  Step step;
  step.nodes = {site.value};
  step.inputs = node.inputs;
  step.kernel = "point_transform";
  const int64_t width = node.type.width();
  step.precision = feeds_only_half_steps(site, width) ? Precision::kFp16
                                                      : training_precision(site, width, width);
  if (step.precision == Precision::kFp16) step.takes = kAddingHalfPointsForm;
  const PointOperands operands(site, node.inputs[0], step.precision);
  step.make_kernel = [operands] { return std::make_shared<PointTransformKernel>(operands); };
  return step;
}

}  // namespace onecu
