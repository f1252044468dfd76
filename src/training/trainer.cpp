#include "training/trainer.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "core/trace.h"
#include "models/fused_pointnet.h"
#include "ops/fill.h"
#include "ops/training/tally.h"
#include "runtime/classifier.h"
#include "training/digest.h"
#include "training/fine_tuning.h"
#include "training/fresh_weights.h"

namespace onecu {
namespace {

// Each use of the seed has its own key. Changing these would change every run's weights.
enum class SeedUse { kWeights, kOrder, kBatch, kDropout };

RandomKey key_for(SeedUse use, const Recipe& recipe, int64_t index) {
  return RandomKey(recipe.seed).fork(static_cast<uint64_t>(use)).fork(index);
}

int64_t count_classes(const std::vector<int32_t>& labels) {
  require(labels.size() >= 2, "training needs at least 2 clouds, for BatchNorm's variance");
  const int64_t highest = *std::max_element(labels.begin(), labels.end());
  require(highest != 0, "every label is 0; training needs at least 2 classes");
  return std::max<int64_t>(2, std::min(highest + 1, kMaxTrainedClasses));
}

MemoryWeights starting_weights(const LabelledClouds& data, const Recipe& recipe,
                               const Weights* initial) {
  recipe.check();
  const int64_t classes = count_classes(data.labels);
  const RandomKey key = key_for(SeedUse::kWeights, recipe, 0);
  return initial != nullptr ? fitted_to_classes(*initial, classes, key)
                            : fresh_pointnet(data.clouds.channels(), classes, key);
}

constexpr int64_t kHistoryWidth = sizeof(kEpochColumns) / sizeof(kEpochColumns[0]);

}  // namespace

Trainer::Trainer(LabelledClouds data, const Recipe& recipe, const TrainerOptions& options,
                 const Weights* initial)
    : Trainer(starting_weights(data, recipe, initial), data, recipe, options) {}

Trainer::Trainer(MemoryWeights start, LabelledClouds& data, const Recipe& recipe,
                 const TrainerOptions& options)
    : recipe_(recipe),
      options_(options),
      data_(std::move(data)),
      classes_(count_classes(data_.labels)),
      set_(data_, classes_,
           clouds_per_rank(*options.ranks, std::min(recipe.batch, data_.clouds.count())),
           options.device, options.residence),
      model_(start, options.device, gradient_options()),
      optimizer_(model_.parameters(), recipe.optimizer),
      start_(std::move(start)),
      losses_(zeros({set_.count() / set_.labels().elements() / options.ranks->count()},
                    options.device)),
      hits_(zeros({set_.labels().elements() * options.ranks->count()}, options.device)) {
  const int64_t channels = model_.model().info().channels;
  require(channels == data_.clouds.channels(), "model needs ", channels, " channels, data has ",
          data_.clouds.channels());
}

GradientOptions Trainer::gradient_options() {
  GradientOptions options{options_.fused, options_.precision, recipe_.dropout, recipe_.regulariser,
                          recipe_.label_smoothing};
  if (!options_.ranks->joined()) return options;
  options.on_complete = [this](const float* first) {
    exchange_.start_gradients(model_.parameters().gradients(), first);
  };
  return options;
}

// Queued steps may still be reading pinned points, which the pool would hand out again.
Trainer::~Trainer() {
  try {
    synchronize(options_.device);
  } catch (const Error&) {
    return;  // A device that has failed reads nothing more.
  }
}

void Trainer::test_on(LabelledClouds data) {
  require(data.clouds.channels() == data_.clouds.channels(), "the training set has ",
          data_.clouds.channels(), " channels, the test set has ", data.clouds.channels());
  survey_clouds(data, classes_);
  test_data_ = std::move(data);
}

bool Trainer::run(const Progress& progress) {
  if (options_.ranks->joined()) {
    std::string state = concat(to_string(options_.device), steps_done());
    for (const auto& setting : settings()) state += setting.second;
    options_.ranks->require_same(state, "data, recipe, device or checkpoint");
  }
  clock_started_ = Clock::now();
  clock_runs_ = true;
  while (steps_done() < total_steps()) {
    step();
    if (options_.device == Device::kCpu) checked_losses();  // Where looking costs no wait.
    if (steps_done() % steps_per_epoch() == 0) end_epoch();
    if (progress && !progress()) break;
  }
  synchronize(options_.device);
  banked_seconds_ = seconds();
  clock_runs_ = false;
  return steps_done() == total_steps();
}

void Trainer::step() {
  const TraceRange range("training step");
  const int64_t step = steps_done();
  const int64_t epoch = step / steps_per_epoch();
  const int64_t index = step % steps_per_epoch();
  // A step's shares follow each other, as the batches of a single process do.
  const Ranks& ranks = *options_.ranks;
  const auto share_of = [&](int64_t batch) { return batch * ranks.count() + ranks.rank(); };
  set_.draw(key_for(SeedUse::kOrder, recipe_, epoch), share_of(index), recipe_.points_in(epoch),
            recipe_.augmentation_in(epoch), key_for(SeedUse::kBatch, recipe_, share_of(step)));
  const StepResult result = model_.compute_gradients(
      set_.batch(), set_.labels(), key_for(SeedUse::kDropout, recipe_, share_of(step)));
  if (ranks.joined()) {
    exchange_.finish_gradients(model_.parameters().gradients());
    exchange_.tally_all(result, set_.labels(), losses_.slice(index, 1), hits_);
  } else {
    tally(result.loss, result.logp, set_.labels(), losses_.slice(index, 1), hits_);
  }
  optimizer_.step(rate_factor(step));
}

void Trainer::end_epoch() {
  const std::vector<float> losses = checked_losses();
  const std::vector<float> hits = hits_.to_vector();
  fill(hits_, 0);
  const auto mean = [&](const std::vector<float>& values, int64_t count) {
    return static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0) / count);
  };
  banked_seconds_ = seconds();
  EpochMetrics metrics{static_cast<float>(recipe_.optimizer.rate * rate_factor(steps_done() - 1)),
                       banked_seconds_, mean(losses, steps_per_epoch()),
                       mean(hits, steps_per_epoch() * hits_.elements())};
  if (!test_data_.labels.empty() && options_.ranks->is_first()) test(metrics);
  history_.push_back(metrics);
  clock_started_ = Clock::now();
}

void Trainer::test(EpochMetrics& metrics) const {
  const TraceRange range("test");
  Classifier classifier(
      std::make_shared<FusedPointNet>(model_.model(), FusedOptions{options_.precision}));
  Tensor logp;
  try {
    logp = classifier.predict(test_data_.clouds);
  } catch (const CloudError&) {
    return;  // An overflow, as running statistics that are still far off can cause.
  }
  double loss = 0;
  double right = 0;
  const float* row = logp.data();
  for (const int32_t label : test_data_.labels) {
    loss -= row[label];
    right += predicted_class(row, classes_) == label ? 1 : 0;
    row += classes_;
  }
  metrics.test_loss = static_cast<float>(loss / logp.size(0));
  metrics.test_accuracy = static_cast<float>(right / logp.size(0));
}

double Trainer::rate_factor(int64_t step) const {
  return recipe_.schedule.factor(step, steps_per_epoch(), recipe_.epochs);
}

float Trainer::seconds() const {
  const std::chrono::duration<float> running = Clock::now() - clock_started_;
  return banked_seconds_ + (clock_runs_ ? running.count() : 0);
}

// Entries past the current step are the last epoch's, which were finite.
std::vector<float> Trainer::checked_losses() const {
  std::vector<float> losses = losses_.to_vector();
  const auto bad = std::find_if_not(losses.begin(), losses.end(), is_finite);
  if (bad == losses.end()) return losses;
  const int64_t epoch = (steps_done() - 1) / steps_per_epoch();
  throw DivergenceError(concat(
      "the loss is not finite at step ", epoch * steps_per_epoch() + (bad - losses.begin()) + 1,
      ", in epoch ", epoch + 1, "; lower --lr, or scale the data (--normalize)",
      precision() == Precision::kFp16 ? ", or use --precision fp32" : ""));
}

void Trainer::require_finite(const MemoryWeights& state) const {
  checked_losses();
  for (const auto& tensor : state.tensors) {
    const std::vector<float>& values = tensor.second.values;
    if (std::all_of(values.begin(), values.end(), [](float x) { return is_finite(x); })) continue;
    throw DivergenceError(concat(tensor.first, " is not finite after step ", steps_done(),
                                 "; lower --lr, or scale the data (--normalize)"));
  }
}

MemoryWeights Trainer::weights() const {
  MemoryWeights weights = model_.parameters().snapshot(steps_done());
  require_finite(weights);
  return named_as(start_, std::move(weights));
}

std::vector<std::pair<std::string, Tensor>> Trainer::state() const {
  auto tensors = optimizer_.state();
  for (const auto& entry : model_.parameters().entries())
    tensors.emplace_back(entry.name, entry.value);
  tensors.emplace_back("epoch.losses", losses_);
  tensors.emplace_back("epoch.hits", hits_);
  return tensors;
}

const std::map<std::string, std::string>& Trainer::settings() const {
  if (settings_.empty()) {
    settings_ = recipe_.settings();
    settings_["training data"] = digest(data_);
    settings_["starting weights"] = digest(start_);
  }
  return settings_;
}

Checkpoint Trainer::checkpoint() const {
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

void Trainer::restore(const Checkpoint& checkpoint) {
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
