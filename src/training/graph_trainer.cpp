#include "training/graph_trainer.h"

#include <algorithm>
#include <numeric>

#include "core/scalar.h"
#include "core/trace.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/training/tally.h"

namespace onecu {
namespace {

constexpr int64_t kHistoryWidth = sizeof(kEpochColumns) / sizeof(kEpochColumns[0]);

}  // namespace

GraphTrainer::GraphTrainer(TrainingSetup setup)
    : setup_(std::move(setup)),
      executor_(setup_.graph, setup_.criterion, setup_.target, setup_.rules, *setup_.ranks),
      optimizer_(executor_.parameters(), setup_.optimizer),
      losses_(zeros({setup_.criterion->gives_loss() ? steps_per_epoch() : 0}, graph().device())),
      hits_(zeros({setup_.criterion->classifies_samples() ? setup_.batches->batch_size() : 0},
                  graph().device())) {}

// Queued steps may still be reading pinned points, which the pool would hand out again.
GraphTrainer::~GraphTrainer() {
  try {
    synchronize(graph().device());
  } catch (const Error&) {
    return;  // A device that has failed reads nothing more.
  }
}

bool GraphTrainer::run(const Progress& progress) {
  if (setup_.ranks->joined()) {
    std::string state = concat(to_string(graph().device()), steps_done());
    for (const auto& setting : settings()) state += setting.second;
    setup_.ranks->require_same(state, "data, recipe, device or checkpoint");
  }
  clock_started_ = Clock::now();
  clock_runs_ = true;
  while (steps_done() < total_steps()) {
    step();
    if (graph().device() == Device::kCpu) checked_losses();  // Where looking costs no wait.
    if (steps_done() % steps_per_epoch() == 0) end_epoch();
    if (progress && !progress()) break;
  }
  synchronize(graph().device());
  banked_seconds_ = seconds();
  clock_runs_ = false;
  return steps_done() == total_steps();
}

void GraphTrainer::step() {
  const TraceRange range("training step");
  const int64_t step = steps_done();
  const TrainingBatch batch = setup_.batches->draw(step);
  const StepResult result = take_step(executor_, optimizer_, batch, rate_factor(step));
  if (setup_.criterion->gives_loss()) tally_step(step, result, batch.targets.labels);
}

void GraphTrainer::tally_step(int64_t step, const StepResult& result, const IndexTensor& labels) {
  Ranks& ranks = *setup_.ranks;
  const Tensor noted_loss = losses_.slice(step % steps_per_epoch(), 1);
  const int64_t batch = hits_.elements(), share = labels.elements();
  if (!setup_.criterion->classifies_samples()) {
    noted_loss.copy_from_async(broadcast_to(result.loss, {1}, 1.0F / ranks.count()));
    return ranks.sum(noted_loss);
  }
  if (!ranks.joined())
    return tally(result.loss, result.prediction, labels, noted_loss, hits_.slice(0, share));
  // Each rank fills its own places and its loss, and one sum joins them.
  const Tensor scores = zeros({batch + 1}, hits_.device());
  const Tensor loss = scores.slice(batch, 1);
  tally(result.loss, result.prediction, labels, loss,
        scores.slice(ranks.rank() * (batch / ranks.count()), share));
  ranks.sum(scores);
  add_(hits_, scores.slice(0, batch));
  noted_loss.copy_from_async(broadcast_to(loss, {1}, 1.0F / ranks.count()));
}

void GraphTrainer::end_epoch() {
  const std::vector<float> losses = checked_losses();
  const std::vector<float> hits = hits_.to_vector();
  fill(hits_, 0);
  const auto mean = [&](const std::vector<float>& values, int64_t count) {
    if (values.empty()) return NAN;
    return static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0) / count);
  };
  banked_seconds_ = seconds();
  EpochMetrics metrics{static_cast<float>(setup_.optimizer.rate * rate_factor(steps_done() - 1)),
                       banked_seconds_, mean(losses, steps_per_epoch()),
                       mean(hits, setup_.batches->samples_per_epoch())};
  test(metrics);
  history_.push_back(metrics);
  clock_started_ = Clock::now();
}

double GraphTrainer::rate_factor(int64_t step) const {
  return setup_.schedule.factor(step, steps_per_epoch(), setup_.epochs);
}

float GraphTrainer::seconds() const {
  const std::chrono::duration<float> running = Clock::now() - clock_started_;
  return banked_seconds_ + (clock_runs_ ? running.count() : 0);
}

// Entries past the current step are the last epoch's, which were finite.
std::vector<float> GraphTrainer::checked_losses() const {
  std::vector<float> losses = losses_.to_vector();
  const auto bad = std::find_if_not(losses.begin(), losses.end(), is_finite);
  if (bad == losses.end()) return losses;
  const int64_t epoch = (steps_done() - 1) / steps_per_epoch();
  throw DivergenceError(concat("the loss is not finite at step ",
                               epoch * steps_per_epoch() + (bad - losses.begin()) + 1,
                               ", in epoch ", epoch + 1, "; ", setup_.remedy,
                               precision() == Precision::kFp16 ? ", or use --precision fp32" : ""));
}

void GraphTrainer::require_finite(const MemoryWeights& state) const {
  checked_losses();
  for (const auto& tensor : state.tensors) {
    const std::vector<float>& values = tensor.second.values;
    if (std::all_of(values.begin(), values.end(), [](float x) { return is_finite(x); })) continue;
    throw DivergenceError(
        concat(tensor.first, " is not finite after step ", steps_done(), "; ", setup_.remedy));
  }
}

MemoryWeights GraphTrainer::weights() const {
  MemoryWeights weights = executor_.parameters().snapshot(steps_done());
  require_finite(weights);
  return weights;
}

std::vector<std::pair<std::string, Tensor>> GraphTrainer::state() const {
  auto tensors = optimizer_.state();
  for (const auto& entry : executor_.parameters().entries())
    tensors.emplace_back(entry.name, entry.value);
  if (!setup_.criterion->gives_loss()) return tensors;
  tensors.emplace_back("epoch.losses", losses_);
  tensors.emplace_back("epoch.hits", hits_);
  return tensors;
}

const TrainingSettings& GraphTrainer::settings() const {
  if (settings_.empty()) {
    settings_ = setup_.batches->settings();
    settings_.insert(setup_.settings.begin(), setup_.settings.end());
  }
  return settings_;
}

Checkpoint GraphTrainer::checkpoint() const {
  Checkpoint checkpoint{steps_done(), settings(), {}};
  for (const auto& tensor : state()) {
    checkpoint.state.tensors[tensor.first] = {tensor.second.to_vector(),
                                              {tensor.second.elements()}};
  }
  require_finite(checkpoint.state);
  checkpoint.state.tensors["seconds"].values = {seconds()};
  StoredTensor& history = checkpoint.state.tensors["history"];
  history.shape = {static_cast<int64_t>(history_.size()), kHistoryWidth};
  for (const EpochMetrics& metrics : history_) {
    for (const auto column : kEpochColumns) history.values.push_back(metrics.*column);
  }
  return checkpoint;
}

void GraphTrainer::restore(const Checkpoint& checkpoint) {
  for (const auto& setting : settings()) {
    const auto saved = checkpoint.settings.find(setting.first);
    require(saved != checkpoint.settings.end(), "has no setting for ", setting.first);
    require(saved->second == setting.second, "was made with other settings: ", setting.first,
            " was ", saved->second, ", and is now ", setting.second);
  }
  require(checkpoint.step >= 0 && checkpoint.step <= total_steps(), "has step ", checkpoint.step,
          " of ", total_steps());
  const auto read = [&](const std::string& name, int64_t count) -> const std::vector<float>& {
    const auto found = checkpoint.state.tensors.find(name);
    require(found != checkpoint.state.tensors.end() &&
                static_cast<int64_t>(found->second.values.size()) == count,
            "has no tensor ", name, " of ", count, " values");
    return found->second.values;
  };
  for (const auto& tensor : state()) {
    const Tensor& target = tensor.second;
    target.copy_from(
        Tensor::from_vector(read(tensor.first, target.elements()), target.shape(), Device::kCpu));
  }
  const int64_t epochs = checkpoint.step / steps_per_epoch();
  const std::vector<float>& history = read("history", epochs * kHistoryWidth);
  history_.resize(epochs);
  auto value = history.begin();
  for (EpochMetrics& metrics : history_) {
    for (const auto column : kEpochColumns) metrics.*column = *value++;
  }
  banked_seconds_ = read("seconds", 1)[0];
  optimizer_.set_steps(checkpoint.step);
}

}  // namespace onecu
