#include "graph/training_executor.h"

#include <algorithm>
#include <utility>

#include "core/scalar.h"
#include "core/side_stream.h"
#include "core/trace.h"
#include "ops/binary.h"
#include "ops/fill.h"

namespace onecu {
namespace {

// A CUDA graph keeps its own copy of a step's memory, and only a short step gains from one.
constexpr int64_t kMaxReplayedRows = int64_t{1} << 18;
constexpr int64_t kMaxBatchClouds = 32768;
constexpr int64_t kMaxBatchRows = int64_t{1} << 24;

// Never in place, since a backward pass may hand one tensor to several inputs.
Operand sum_of_gradients(const Operand& earlier, const Operand& later) {
  if (!earlier.defined() || !later.defined()) return earlier.defined() ? earlier : later;
  const PackedValue* packed = earlier.packed<PackedValue>();
  const Operand fused = packed != nullptr ? packed->plus(later) : Operand();
  return fused.defined() ? fused : add(earlier.plain(), later.plain());
}

// Where the gradients of the step's parameters end in `flat`; 0 if it has none.
int64_t end_of_gradients(const Graph& graph, const Step& step, const Tensor& flat) {
  ParameterList list;
  for (const int value : step.nodes) graph[value].op->list_parameters(list, "");
  int64_t end = 0;
  for (const ParameterList::Item& item : list.items) {
    if (item.gradient == nullptr) continue;
    end = std::max(end, item.gradient->data() + item.gradient->elements() - flat.data());
  }
  return round_up(end, 4);  // Where the next tensor starts.
}

// No gradient would reach any other parameter, while weight decay would still shrink it.
void require_all_parameters_used(const Plan& plan) {
  std::vector<bool> covered(plan.graph.size());
  for (const Step& step : plan.steps) {
    for (const int value : step.nodes) covered[value] = true;
  }
  for (int value = 0; value < plan.graph.size(); ++value) {
    const Node& node = plan.graph[value];
    ParameterList list;
    if (node.op && !covered[value]) node.op->list_parameters(list, node.name);
    require(list.items.empty(), "the loss does not depend on the layer ", node.name,
            "; leave it out of the graph that is trained");
  }
}

const Tensor* first_parameter_of(const Graph& graph) {
  ParameterList list;
  graph.list_parameters(list);
  return list.items[0].value;
}

}  // namespace

// The state of one forward and backward pass.
class TrainingExecutor::Pass {
 public:
  Pass(TrainingExecutor& executor, const Inputs& inputs, const Recorder& record)
      : executor_(executor),
        plan_(executor.plan_),
        inputs_(inputs),
        record_(record),
        tape_(plan_.steps.size()),
        recorded_(plan_.steps.size()) {}

  StepResult run(const Targets& targets) {
    std::vector<Tensor> outputs;
    LossGradients loss;
    {
      const TraceRange range("forward");
      outputs = forward();
      loss = executor_.criterion_->evaluate(outputs, targets);
    }
    require(loss.gradients.size() == outputs.size() &&
                std::all_of(loss.gradients.begin(), loss.gradients.end(),
                            [](const Tensor& g) { return g.defined(); }),
            "a criterion must give a gradient at each of its outputs");
    const TraceRange range("backward");
    backward(loss.gradients);
    return {loss.loss, outputs[0]};
  }

 private:
  std::vector<Tensor> forward() {
    std::vector<Operand> values = inputs_.as_values_of(plan_.graph);
    RunStates states;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      const StepFacts& facts = executor_.facts_[i];
      const TraceRange range(facts.name.c_str());
      TrainingCall call({values, step.inputs, inputs_.clouds, inputs_.samples, states, {}},
                        record_);
      call.noise = facts.noise;
      call.needs_input_gradient = facts.needs_input_gradient;
      call.bias_is_cancelled = facts.bias_is_cancelled;
      Differentiable result = executor_.kernels_[i]->forward_training(call);
      if (facts.needs_backward) tape_[i] = std::move(result.backward);
      const Node& node = plan_.graph[step.output()];
      recorded_[i] = record_.on() && !node.name.empty() && !result.y.is_packed() &&
                     !node.op->is_identity_in_inference();
      if (recorded_[i]) record_("", node.name.c_str(), result.y.plain());
      values[step.output()] = std::move(result.y);
      for (const int value : facts.released) values[value] = {};
    }
    std::vector<Tensor> outputs(plan_.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = values[plan_.outputs[i]].plain();
    return outputs;
  }

  void backward(const std::vector<Tensor>& at_outputs) {
    std::vector<Operand> gradients(plan_.graph.size());
    for (size_t i = plan_.steps.size(); i-- > 0;) {
      const Step& step = plan_.steps[i];
      const StepFacts& facts = executor_.facts_[i];
      const TraceRange range(facts.name.c_str());
      const Operand dy =
          with_loss_gradient(std::move(gradients[step.output()]), step.output(), at_outputs);
      if (dy.defined() && tape_[i]) {
        if (recorded_[i]) record_.gradient("", plan_.graph[step.output()].name.c_str(), dy.plain());
        // A packed gradient means something only to the kernels of rules.
        const bool is_plain_op = executor_.kernels_[i] == plan_.graph[step.output()].op;
        const Gradients dx = tape_[i](is_plain_op ? dy.plain() : dy);
        for (size_t j = 0; j < dx.size(); ++j) {
          Operand& sum = gradients[step.inputs[j]];
          if (plan_.graph[step.inputs[j]].op) sum = sum_of_gradients(sum, dx[j]);
        }
      }
      tape_[i] = nullptr;
      executor_.exchange_.complete_from(facts.complete_from);
    }
  }

  // The loss's own gradient is added as late as can be, since it may still be on the side stream.
  Operand with_loss_gradient(Operand dy, int value, const std::vector<Tensor>& at_outputs) const {
    for (size_t i = 0; i < at_outputs.size(); ++i) {
      if (plan_.outputs[i] != value) continue;
      if (i > 0) join_side_stream();
      dy = sum_of_gradients(dy, at_outputs[i]);
    }
    return dy;
  }

  TrainingExecutor& executor_;
  const Plan& plan_;
  const Inputs& inputs_;
  const Recorder& record_;
  std::vector<Backward> tape_;
  std::vector<bool> recorded_;
};

TrainingExecutor::TrainingExecutor(const Graph& graph, std::shared_ptr<const Criterion> criterion,
                                   const Target& target, const Rules& rules, Ranks& ranks)
    : criterion_(std::move(criterion)),
      parameters_(ParameterSet::of(graph)),
      first_parameter_(first_parameter_of(graph)),
      chosen_plan_(graph, criterion_->outputs(), Mode::kTraining, target, rules),
      kernels_(chosen_plan_.make_kernels()),
      whole_step_(kernels_.size() == 1
                      ? std::dynamic_pointer_cast<const WholeStepKernel>(kernels_[0])
                      : nullptr),
      plan_(whole_step_ ? Plan(graph, criterion_->outputs(), Mode::kTraining, target, {})
                        : chosen_plan_),
      facts_(plan_.steps.size()),
      may_replay_(graph.device() == Device::kCuda && !rules.empty()),
      ranks_(ranks),
      exchange_(ranks, parameters_.gradients()) {
  require_all_parameters_used(plan_);
  if (whole_step_) kernels_ = plan_.make_kernels();
  gather_facts();
}

void TrainingExecutor::gather_facts() {
  const Graph& graph = plan_.graph;
  std::vector<bool> after_parameter(graph.size());
  int64_t unfinished = 0;
  for (size_t i = 0; i < facts_.size(); ++i) {
    const Step& step = plan_.steps[i];
    const int64_t end = end_of_gradients(graph, step, parameters_.gradients());
    StepFacts& facts = facts_[i];
    facts.name = step_name(graph, step);
    facts.needs_input_gradient = after_parameter[step.inputs[0]];
    facts.needs_backward =
        end > 0 || std::any_of(step.inputs.begin(), step.inputs.end(),
                               [&](int input) { return after_parameter[input]; });
    after_parameter[step.output()] = facts.needs_backward;
    facts.complete_from = unfinished;
    unfinished = std::max(unfinished, end);
  }

  std::vector<bool> read_later(graph.size()), mean_matters(graph.size());
  for (const int output : plan_.outputs) read_later[output] = mean_matters[output] = true;
  for (size_t i = facts_.size(); i-- > 0;) {
    const Step& step = plan_.steps[i];
    facts_[i].bias_is_cancelled = !mean_matters[step.output()];
    for (const int value : step.nodes) {
      if (graph[value].op->subtracts_batch_mean()) continue;
      for (const int input : graph[value].inputs) mean_matters[input] = true;
    }
    for (const int input : step.inputs) {
      if (!read_later[input]) facts_[i].released.push_back(input);
      read_later[input] = true;
    }
  }
}

StepResult TrainingExecutor::compute_gradients(const Inputs& inputs, const Targets& targets,
                                               RandomKey noise, const Recorder& record) {
  require_own_parameters();
  check_batch(inputs);
  const WholeStepKernel::Work work{inputs, targets, *criterion_, noise};
  const Tensor& gradients = parameters_.gradients();
  StepResult result;
  if (whole_step_ && !record.on() && whole_step_->takes(work)) {
    whole_step_->write_gradients(
        work, [&](const float* first) { exchange_.complete_from(first - gradients.data()); });
  } else if (inputs.samples == 0) {
    // A rank whose share of a small batch is empty still takes part in the sums.
    fill(gradients, 0);
    for (auto facts = facts_.rbegin(); facts != facts_.rend(); ++facts)
      exchange_.complete_from(facts->complete_from);
  } else {
    result = run_steps(inputs, targets, noise, record);
  }
  exchange_.finish(criterion_->is_mean());
  return result;
}

bool TrainingExecutor::fuses_update(const Inputs& inputs, const Targets& targets) const {
  return whole_step_ && !ranks_.joined() &&
         whole_step_->takes({inputs, targets, *criterion_, RandomKey(0)});
}

void TrainingExecutor::update_weights(const Inputs& inputs, const Targets& targets, RandomKey noise,
                                      const OptimizerStep& optimizer) const {
  require_own_parameters();
  whole_step_->update_weights({inputs, targets, *criterion_, noise}, optimizer);
}

StepResult TrainingExecutor::run_steps(const Inputs& inputs, const Targets& targets,
                                       RandomKey noise, const Recorder& record) {
  draw_noise(inputs, noise, record);
  if (!record.on() && replay(inputs, targets)) return replayed_;
  if (!may_replay_ || record.on() || ranks_.joined() || inputs.clouds.rows() <= kMaxReplayedRows)
    return Pass(*this, inputs, record).run(targets);
  // The host is far ahead of a long step, which can so have a graph's overlaps without its memory.
  if (!side_stream_) side_stream_ = std::make_unique<Stream>();
  SideBranch branch(side_stream_->handle());
  StepResult result = Pass(*this, inputs, record).run(targets);
  branch.join();
  return result;
}

void TrainingExecutor::require_own_parameters() const {
  require(first_parameter_->data() == parameters_.entries()[0].value.data(),
          "a later trainer has taken this graph's parameters; build a graph for each trainer");
}

void TrainingExecutor::check_batch(const Inputs& inputs) const {
  const Clouds& batch = inputs.clouds;
  for (const Step& step : plan_.steps) {
    for (const int value : step.nodes) {
      const Node& node = plan_.graph[value];
      require(inputs.samples >= 2 || !node.type.per_sample() || !node.op->subtracts_batch_mean(),
              "a training batch needs two samples or more, for BatchNorm's statistics");
    }
  }
  if (plan_.graph.points_input() < 0) return;
  require(batch.device() == plan_.graph.device(), "the batch is not on the model's device");
  require(batch.count() <= kMaxBatchClouds && batch.rows() <= kMaxBatchRows,
          "a training batch holds at most ", kMaxBatchClouds, " clouds and ", kMaxBatchRows,
          " points");
  for (int64_t cloud = 0; cloud < batch.count(); ++cloud) {
    require(batch.size(cloud) > 0, "cloud ", cloud, " of the batch has no points");
  }
}

void TrainingExecutor::draw_noise(const Inputs& inputs, RandomKey key, const Recorder& record) {
  uint64_t drawn = 0;
  for (size_t i = 0; i < facts_.size(); ++i) {
    if (!kernels_[i]->draws_noise()) continue;
    const NoiseSource source{key, drawn++, inputs.first_sample};
    // A rule's kernel keeps its noise in a form of its own, and records it too.
    if (kernels_[i] != plan_.graph[plan_.steps[i].output()].op) {
      kernels_[i]->draw_noise({}, source);
      continue;
    }
    StepFacts& facts = facts_[i];
    const ValueType& type = plan_.graph[plan_.steps[i].output()].type;
    const int64_t rows = type.rows.count(inputs.clouds.rows(), inputs.samples);
    if (facts.noise_space.size(0) < rows)
      facts.noise_space = Tensor(type.shape(rows), plan_.graph.device());
    facts.noise = facts.noise_space.slice(0, rows);
    kernels_[i]->draw_noise(facts.noise, source);
    record(facts.name, "mask", facts.noise);
  }
}

bool TrainingExecutor::replay(const Inputs& inputs, const Targets& targets) {
  if (!may_replay_ || inputs.clouds.rows() > kMaxReplayedRows) return false;
  const auto has_no_address = [](const Operand& operand) {
    return operand.defined() && operand.address() == nullptr;
  };
  if (has_no_address(targets.values) ||
      std::any_of(inputs.per_sample.begin(), inputs.per_sample.end(), has_no_address))
    return false;
  CudaGraph::Signature signature = inputs.signature();
  signature.push_back(reinterpret_cast<intptr_t>(targets.labels.data()));
  signature.push_back(reinterpret_cast<intptr_t>(targets.values.address()));
  for (const StepFacts& facts : facts_)
    signature.push_back(reinterpret_cast<intptr_t>(facts.noise.data()));
  const Recorder off;
  return cuda_graph_.run(signature, [&] { replayed_ = Pass(*this, inputs, off).run(targets); });
}

}  // namespace onecu
