#include "graph/rules/head.h"

#include <memory>
#include <vector>

#include "graph/nodes/log_softmax.h"
#include "graph/nodes/transform.h"
#include "graph/rules/dense_block.h"
#include "graph/rules/queued_heads.h"

namespace onecu {
namespace {

struct HeadPattern {
  std::vector<DenseBlock> blocks;
  const AddIdentityOp* identity = nullptr;
  bool log_softmax = false;
};

class HeadKernel : public Kernel {
 public:
  HeadKernel(const HeadPattern& head, const ValueType& output, PointKernel tier)
      : output_(output), log_softmax_(head.log_softmax), tier_(tier) {
    for (const DenseBlock& block : head.blocks) {
      Affine layer = block.folded();
      if (head.identity != nullptr && &block == &head.blocks.back()) {
        layer.bias = add(layer.bias, head.identity->matrix.flatten());
      }
      layers_.emplace_back(layer, tier);
      activations_.push_back(block.activation);
    }
  }

  bool holds_work_back() const override { return true; }

  Operand forward(const Call& call) const override {
    HeadQueue& queue = QueuedHeads::of(call, tier_);
    Tensor x = call[0];
    for (size_t i = 0; i < layers_.size(); ++i) x = queue.linear(x, layers_[i], activations_[i]);
    if (!log_softmax_) return x.reshape(output_.shape(call.samples));
    const Tensor logp =
        call.destination.defined() ? call.destination : Tensor(x.shape(), x.device());
    queue.log_softmax(x, logp);
    queue.run();  // No step of the same launch could wait for this result.
    return logp;
  }

 private:
  std::vector<HeadLayer> layers_;
  std::vector<Activation> activations_;
  ValueType output_;
  bool log_softmax_;
  PointKernel tier_;
};

HeadPattern head_ending_at(const Site& site) {
  HeadPattern head;
  head.identity = site.graph.op<AddIdentityOp>(site.value);
  head.log_softmax = site.graph.op<LogSoftmaxOp>(site.value) != nullptr;
  const bool has_ending = head.identity != nullptr || head.log_softmax;
  int value = has_ending ? site.graph[site.value].inputs[0] : site.value;
  while (value == site.value || site.has_one_reader(value)) {
    const DenseBlock block = DenseBlock::ending_at(site, value);
    if (!block.found()) break;
    head.blocks.insert(head.blocks.begin(), block);
    value = block.input;
  }
  // The identity goes into the last bias, which a ReLU must not follow.
  if (head.identity != nullptr && !head.blocks.empty() &&
      head.blocks.back().activation != Activation::kNone)
    return {};
  return head;
}

}  // namespace

Step head_rule(const Site& site) {
  const ValueType output = site.graph[site.value].type;
  if (!output.per_sample()) return {};
  const HeadPattern head = head_ending_at(site);
  if (head.blocks.empty()) return {};
  const PointKernel tier = site.target.tier();
  Step step;
  step.kernel = "head";
  step.inputs = {head.blocks[0].input};
  for (const DenseBlock& block : head.blocks) {
    step.nodes.insert(step.nodes.end(), block.nodes.begin(), block.nodes.end());
    step.scratch_floats_per_sample += block.out();
    if (HeadLayer::runs_on_tensor_cores(block.in(), tier)) {
      step.tier = PointKernel::kMma, step.precision = Precision::kFp16, step.operands = "bf16x3";
    } else if (has_mma(tier)) {
      site.note(site.graph[block.nodes[0]].name, " runs in fp32: the bf16x3 kernel does not take ",
                block.in(), " inputs");
    }
  }
  // Without a log_softmax, the last layer writes the output itself.
  if (!head.log_softmax) step.scratch_floats_per_sample -= head.blocks.back().out();
  if (step.output() != site.value) step.nodes.push_back(site.value);
  step.make_kernel = [=] { return std::make_shared<HeadKernel>(head, output, tier); };
  return step;
}

}  // namespace onecu
