#include "training/optimizer.h"

#include "core/scalar.h"
#include "ops/binary.h"
#include "ops/fill.h"

namespace onecu {

const char* to_string(OptimizerKind kind) {
  if (kind == OptimizerKind::kSgd) return "sgd";
  return kind == OptimizerKind::kAdam ? "adam" : "adamw";
}

OptimizerKind optimizer_named(const std::string& name) {
  for (const auto kind : {OptimizerKind::kSgd, OptimizerKind::kAdam, OptimizerKind::kAdamW}) {
    if (name == to_string(kind)) return kind;
  }
  fail("the optimizers are sgd, adam and adamw, not \"", name, "\"");
}

Optimizer::Optimizer(const ParameterSet& parameters, const OptimizerOptions& options)
    : parameters_(parameters), options_(options) {
  const Tensor& values = parameters.values();
  first_ = zeros(values.shape(), values.device());
  if (options.kind != OptimizerKind::kSgd) second_ = zeros(values.shape(), values.device());
  find_ties();
  find_spans();
}

// Where the original itself is not trained, the first of its copies stands in for it.
void Optimizer::find_ties() {
  std::map<std::string, ParameterSet::Entry> originals;
  for (const ParameterSet::Entry& entry : parameters_.entries()) {
    if (!entry.gradient.defined()) continue;
    const auto tie = options_.tied.find(entry.name);
    const auto original =
        originals.emplace(tie == options_.tied.end() ? entry.name : tie->second, entry);
    if (original.second) continue;
    ties_.push_back({entry, original.first->second});
    options_.frozen.insert(entry.name);
  }
}

void Optimizer::find_spans() {
  for (const ParameterSet::Entry& entry : parameters_.entries()) {
    if (!entry.gradient.defined() || options_.frozen.count(entry.name) != 0) continue;
    const Span span{entry.value.data() - parameters_.values().data(),
                    round_up(entry.value.elements(), 4),
                    options_.decays_biases || entry.value.rank() > 1 ? options_.weight_decay : 0};
    if (!spans_.empty() && spans_.back().first + spans_.back().count == span.first &&
        spans_.back().decay == span.decay) {
      spans_.back().count += span.count;
    } else {
      spans_.push_back(span);
    }
  }
  require(!spans_.empty(), "every parameter is frozen, so there is nothing to train");
}

void Optimizer::step(double rate_factor) {
  ++steps_;
  for (const Tie& tie : ties_) add_(tie.original.gradient.flatten(), tie.copy.gradient.flatten());
  for (const Span& span : spans_)
    descend(span.first, span.count, options_.rate * rate_factor, span.decay);
  for (const Tie& tie : ties_) {
    tie.copy.value.flatten().copy_from_async(tie.original.value.flatten());
    // A backward pass never writes the gradient of a bias that a BatchNorm cancels.
    fill(tie.original.gradient, 0);
  }
}

OptimizerStep Optimizer::delegate_step(double rate_factor) {
  require(options_.frozen.empty(), "a kernel that updates the weights itself cannot freeze any");
  const double rate = options_.rate * rate_factor;
  ++steps_;
  const auto rules = [&](double decay) {
    return OptimizerStep::Rules{rule_of(sgd_at(rate, decay)), rule_of(adam_at(rate, decay))};
  };
  return {parameters_.values().data(), first_.data(), second_.data(), rules(options_.weight_decay),
          rules(options_.decays_biases ? options_.weight_decay : 0)};
}

SgdStep Optimizer::sgd_at(double rate, double decay) const {
  return {rate, options_.momentum, decay};
}

AdamStep Optimizer::adam_at(double rate, double decay) const {
  const bool decoupled = options_.kind == OptimizerKind::kAdamW;
  return {rate, options_.beta1, options_.beta2, options_.epsilon, decay, decoupled, steps_};
}

void Optimizer::descend(int64_t first, int64_t count, double rate, double decay) const {
  const Tensor values = parameters_.values().slice(first, count);
  const Tensor gradients = parameters_.gradients().slice(first, count);
  if (options_.kind == OptimizerKind::kSgd) {
    sgd_step(values, gradients, first_.slice(first, count), sgd_at(rate, decay));
  } else {
    adam_step(values, gradients, first_.slice(first, count), second_.slice(first, count),
              adam_at(rate, decay));
  }
}

std::vector<std::pair<std::string, Tensor>> Optimizer::state() const {
  std::vector<std::pair<std::string, Tensor>> views;
  for (const ParameterSet::Entry& entry : parameters_.entries()) {
    if (!entry.gradient.defined()) continue;
    const auto add = [&](const char* suffix, const Tensor& flat) {
      const int64_t first = entry.value.data() - parameters_.values().data();
      views.emplace_back(entry.name + suffix,
                         flat.slice(first, entry.value.elements()).reshape(entry.value.shape()));
    };
    add(second_.defined() ? ".exp_avg" : ".momentum_buffer", first_);
    if (second_.defined()) add(".exp_avg_sq", second_);
  }
  return views;
}

}  // namespace onecu
