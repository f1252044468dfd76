#include "graph/rules/moment_norm.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/nodes/cloud_max.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/packed_points.h"
#include "ops/training/moment_norm.h"
#include "ops/training/point_argmax.h"
#include "ops/training/point_linear.h"

namespace onecu {
namespace {

// The moments take two products that grow with the square of the input's width.
constexpr int64_t kWidestFp32Moments = 256;

class MomentNormBase : public Kernel {
 public:
  MomentNormBase(DenseBlock block, PointOperands operands, std::string name)
      : block_(std::move(block)), operands_(operands), name_(std::move(name)) {}

 protected:
  const BatchNorm1d& norm() const { return block_.norm->layer; }

  FoldedBatch fold(const PointMatrix& x) const {
    return fold_batch_statistics(block_.linear->affine(), norm().parameters, point_moments(x),
                                 x.rows());
  }

  MomentNormBackward backward_of(const FoldedBatch& folded) const {
    const Linear& layer = block_.linear->layer;
    return {folded, layer.weight, norm().parameters.weight, layer.weight_gradient,
            norm().gradients};
  }

  DenseBlock block_;
  PointOperands operands_;
  std::string name_;  // Of the output.
};

class MomentNormKernel : public MomentNormBase {
 public:
  using MomentNormBase::MomentNormBase;

  Differentiable forward_training(const TrainingCall& call) const override {
    const PointMatrix x = operands_.input(call);
    const FoldedBatch folded = fold(x);
    const PointMatrix y =
        point_linear({&x, folded.weight, WeightOrder::kOutByIn, folded.input.mean},
                     norm().parameters.bias, block_.activation);
    if (call.record.on() && y.after_relu && !name_.empty())
      call.record("", name_.c_str(), y.values());
    const auto backward = [this, x, folded, gate = PointOperands::gate_of(y),
                           input = input_gradient_of(call)](const Operand& dy) -> Gradients {
      const PendingGradient dx =
          layer_backward(x, operands_.gradient(dy, x.batch, gate), backward_of(folded), input);
      if (input == InputGradient::kUnused) return {};
      return {packed_operand<PendingPoints>(dx)};
    };
    return {packed_operand<StoredPoints>(y), backward};
  }
};

// Every pooled layer of a step prunes with the same sorted rows.
struct SortedBatchRows : RunState {
  explicit SortedBatchRows(const Clouds& clouds) : rows(clouds) {}

  SortedRows rows;
};

class MomentNormMaxKernel : public MomentNormBase {
 public:
  MomentNormMaxKernel(DenseBlock block, PointOperands operands, std::string name, Pruning pruning)
      : MomentNormBase(std::move(block), operands, std::move(name)), pruning_(pruning) {}

  Differentiable forward_training(const TrainingCall& call) const override {
    const PointMatrix x = operands_.input(call);
    const FoldedBatch folded = fold(x);
    const bool prunes = pruning_ != Pruning::kNever && SortedRows::pay_for(call.clouds, pruning_);
    const PointArgmax argmax =
        point_argmax(x, folded.weight, folded.input.mean, norm().parameters.bias, block_.activation,
                     prunes ? &call.states.get<SortedBatchRows>(call.clouds).rows : nullptr);
    if (call.record.on() && !name_.empty()) {
      // A batch has few enough rows for a float to number them exactly.
      const std::vector<int32_t> rows = argmax.rows.to_vector();
      call.record(
          name_, "rows",
          Tensor::from_vector({rows.begin(), rows.end()}, argmax.values.shape(), Device::kCpu));
    }
    const auto backward = [this, folded, argmax](const Operand& dy) -> Gradients {
      const MomentNormBackward layer = backward_of(folded);
      const ArgmaxGradient dx = argmax_gradient(argmax, dy.plain(), &layer);
      return {packed_operand<PendingPoints>(PendingGradient{argmax.x, {dx.passed}, dx.correction})};
    };
    return {argmax.values, backward};
  }

 private:
  Pruning pruning_;
};

// `stored` is how many channels it keeps for each point.
template <class MomentKernel, class... More>
Step moment_step(const Site& site, const DenseBlock& block, const char* kernel, int64_t stored,
                 More... more) {
  Step step = block.step(kernel);
  if (step.output() != site.value) step.nodes.push_back(site.value);
  step.precision = training_precision(site, block.in(), stored);
  if (step.precision == Precision::kFp16) step.takes = kHalfPointsForm;
  const PointOperands operands(site, block.input, step.precision);
  step.make_kernel = [block, operands, name = site.graph[site.value].name, more...] {
    return std::make_shared<MomentKernel>(block, operands, name, more...);
  };
  return step;
}

}  // namespace

Step moment_norm_rule(const Site& site) {
  if (!site.graph[site.value].type.per_point()) return {};
  const DenseBlock block = DenseBlock::ending_at(site, site.value);
  if (block.norm == nullptr) return {};
  Step step = moment_step<MomentNormKernel>(site, block, "moment_norm", block.out());
  if (step.precision == Precision::kFp16 || block.in() <= kWidestFp32Moments) return step;
  site.note("not moment_norm: the moments of ", block.in(), " channels cost more than they save");
  return {};
}

Step moment_norm_max_rule(const Site& site) {
  if (site.graph.op<CloudMaxOp>(site.value) == nullptr) return {};
  const int pooled = site.graph[site.value].inputs[0];
  const DenseBlock block = DenseBlock::ending_at(site, pooled);
  if (block.norm == nullptr || !site.has_one_reader(pooled) ||
      site.graph.op<ReluOp>(block.input) == nullptr) {
    site.note(
        "moment_norm_max needs a ReLU, then a layer with a BatchNorm that only the maximum reads");
    return {};
  }
  const Pruning pruning = site.target.options.pruning;
  const bool prunes =
      training_precision(site, block.in(), 1) == Precision::kFp16 &&
      SortedRows::suit(site.target.gpu, site.graph[site.graph.points_input()].type.width(),
                       block.in(), block.out(), pruning);
  Step step = moment_step<MomentNormMaxKernel>(site, block, "moment_norm_max", 1,
                                               prunes ? pruning : Pruning::kNever);
  step.prunes = prunes;
  return step;
}

}  // namespace onecu
