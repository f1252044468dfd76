// How the fused training steps pass per-point values and gradients to each other.
//
// A packed gradient includes the ReLU that made its value. In fp16 it also carries
// a scale that a pooling step chose. So a step gives fp16 only if its gradient will come back
// packed: from one fp16 step, or from two of which the later can add the other's gradient to its
// own.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "graph/nodes/relu.h"
#include "graph/plan.h"
#include "ops/training/point_backward.h"

namespace onecu {

// The values of Step::takes.
constexpr const char* kHalfPointsForm = "fp16 PointMatrix";
constexpr const char* kAddingHalfPointsForm = "fp16 PointMatrix, and adds to its gradient";

// A PointMatrix that may be computed only when it is asked for.
class PackedPoints : public PackedValue {
 public:
  virtual bool is_half() const = 0;
  virtual PointMatrix matrix() const = 0;
  // For a gradient, which a step may prefer to work out itself.
  virtual PendingGradient pending() const { return PendingGradient::complete(matrix()); }
  Tensor unpack() const override { return matrix().values(); }

  // Null unless `operand` is packed in `precision`.
  static const PackedPoints* in(const Operand& operand, Precision precision) {
    const auto* packed = operand.packed<PackedPoints>();
    return packed != nullptr && packed->is_half() == (precision == Precision::kFp16) ? packed
                                                                                     : nullptr;
  }
};

class StoredPoints : public PackedPoints {
 public:
  explicit StoredPoints(PointMatrix stored) : stored_(std::move(stored)) {}

  bool is_half() const override { return stored_.is_half(); }
  PointMatrix matrix() const override { return stored_; }

 private:
  PointMatrix stored_;
};

class PendingPoints : public PackedPoints {
 public:
  explicit PendingPoints(PendingGradient gradient) : gradient_(std::move(gradient)) {}

  bool is_half() const override { return gradient_.addends[0].is_half(); }
  PointMatrix matrix() const override { return gradient_.resolved(); }
  PendingGradient pending() const override { return gradient_; }

 private:
  PendingGradient gradient_;
};

inline InputGradient input_gradient_of(const TrainingCall& call) {
  return call.needs_input_gradient ? InputGradient::kNeeded : InputGradient::kUnused;
}

// The first input of a step, and the gradient at its per-point output, in the step's precision.
struct PointOperands {
  PointOperands(const Site& site, int input, Precision step_precision)
      : precision(step_precision), after_relu(site.graph.op<ReluOp>(input) != nullptr) {}

  PointMatrix input(const Call& call) const {
    if (const PackedPoints* packed = PackedPoints::in(call.operand(0), precision))
      return packed->matrix();
    PointMatrix x = PointMatrix::of(call.points(0), precision, after_relu);
    call.operand(0).cache(std::make_shared<StoredPoints>(x));
    return x;
  }

  // What gradient() needs of the step's output: its values, only if they are a ReLU's in fp32.
  static Tensor gate_of(const PointMatrix& y) { return y.after_relu ? y.exact : Tensor(); }

  PendingGradient gradient(const Operand& dy, const Clouds& batch, const Tensor& gate) const {
    if (const PackedPoints* packed = PackedPoints::in(dy, precision)) return packed->pending();
    require(precision == Precision::kFp32, "an fp16 training step was given an fp32 gradient");
    const Tensor gated = gate.defined() ? relu_backward(gate, dy.plain()) : dy.plain();
    return PendingGradient::complete(PointMatrix::of(batch.with_points(gated), precision));
  }

  Precision precision;
  bool after_relu;
};

// The precision of a step from `in` to `out` channels a point, with a note if it cannot be fp16.
inline Precision training_precision(const Site& site, int64_t in, int64_t out) {
  if (precision_of(site.target.tier()) != Precision::kFp16) return Precision::kFp32;
  if (!runs_in_half(site.target.gpu, in, out)) {
    site.note("fp32, since the fp16 training kernels cannot hold ", std::max(in, out),
              " channels for each point on this card");
    return Precision::kFp32;
  }
  if (!site.graph[site.value].type.per_point()) return Precision::kFp16;
  const auto& readers = site.readers;
  const auto takes_half = [](const Step* step) {
    return step->takes == kHalfPointsForm || step->takes == kAddingHalfPointsForm;
  };
  const bool one_gradient =
      readers.size() == 1 || (readers.size() == 2 && readers[1]->takes == kAddingHalfPointsForm);
  if (!site.is_output && one_gradient && takes_half(readers[0])) return Precision::kFp16;
  site.note("fp32, since its gradient comes from fp32 steps, or from several");
  return Precision::kFp32;
}

}  // namespace onecu
