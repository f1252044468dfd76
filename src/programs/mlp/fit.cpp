#include "programs/mlp/fit.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <sstream>

#include "cli/device_flag.h"
#include "cli/evaluation.h"
#include "cli/job.h"
#include "io/input_file.h"
#include "io/output_file.h"
#include "programs/mlp/course_random.h"
#include "programs/mlp/regression.h"
#include "programs/mlp/settings.h"
#include "training/digest.h"
#include "training/mlp_ranks.h"

namespace onecu {
namespace {

constexpr const char* kCourseTable = "bikeshare.csv";

double fraction_or(const Arguments& arguments, const char* flag, double fallback) {
  if (!arguments.has(flag)) return fallback;
  std::istringstream digits(arguments.text(flag));
  double value = 0;
  require(digits >> value && digits.eof() && value > 0 && value <= 1, flag,
          " must be a number above 0 and at most 1, not \"", arguments.text(flag), "\"");
  return value;
}

void choose_columns(const Table& table, const Arguments& arguments, Regression& model) {
  std::vector<size_t>& kept = model.features;
  kept.resize(table.width());
  std::iota(kept.begin(), kept.end(), 0);
  const auto remove = [&](size_t c) {
    kept.erase(std::remove(kept.begin(), kept.end(), c), kept.end());
  };
  if (arguments.has("--drop")) {
    for (const std::string& word : split_at_commas(arguments.text("--drop")))
      remove(table.find(word));
  }
  require(kept.size() >= 2, table.path(),
          ": needs a target and at least one other column, and has ", kept.size(), " to use",
          table.width() == 1 ? "; separate them with commas, semicolons, tabs or bars" : "");
  model.table_width = table.width();
  model.target = arguments.has("--target") ? table.find(arguments.text("--target")) : kept.back();
  require(std::count(kept.begin(), kept.end(), model.target) == 1, "--drop names the target");
  remove(model.target);
  require(kept.size() <= kMaxWidth, table.path(), ": has ", kept.size(), " features, and at most ",
          kMaxWidth, " are allowed");
  if (table.names().empty()) return;
  require(kept[0] > 0 || !table.names()[0].empty(), table.path(),
          ": column 1 has no name, like the row numbers that pandas and R save; pass --drop 1, or "
          "give it a name");
  for (const size_t column : kept) {
    // A name that two columns have is refused now, rather than in a prediction.
    model.feature_names.push_back(table.names()[table.find_name(table.names()[column])]);
  }
}

struct SplitSamples {
  Tensor inputs;
  Tensor targets;
  int64_t training_rows;  // The rest are for testing.
};

// Also fills in the model's columns and scaling.
SplitSamples read_samples(const std::string& path, const Arguments& arguments, Regression& model) {
  const auto share = static_cast<float>(fraction_or(arguments, "--split", 0.9));
  const Table table(path, arguments);
  choose_columns(table, arguments, model);
  std::vector<size_t> columns = model.features;
  columns.push_back(model.target);
  const std::vector<double> values = table.numbers(columns);
  std::vector<double> inputs, targets;
  for (size_t i = 0; i < values.size(); ++i) {
    ((i + 1) % columns.size() == 0 ? targets : inputs).push_back(values[i]);
  }
  // In float32, as gpu-course has it.
  const auto product = static_cast<int64_t>(share * static_cast<float>(table.rows()));
  const int64_t rows = share == 1 ? table.rows() : std::min(product, table.rows() - 1);
  require(rows > 0, path, ": a split of ", share, " leaves none of its ", table.rows(),
          " rows to train on");
  const auto scaling = [&](const std::vector<double>& part, size_t width) {
    return arguments.has("--scale") ? ColumnScaling::standard(part, width, rows)
                                    : ColumnScaling::none(width);
  };
  model.feature_scaling = scaling(inputs, model.features.size());
  model.target_scaling = scaling(targets, 1);
  const Device device = flagged_device(arguments);
  return {model.feature_scaling.applied(inputs, device),
          model.target_scaling.applied(targets, device), rows};
}

void train_epoch(MlpTrainer& trainer, const SplitSamples& samples,
                 const std::vector<int32_t>& order, int64_t batch) {
  const int64_t rows = samples.training_rows;
  const auto picked = IndexTensor::from_vector(order, {rows}, samples.inputs.device());
  for (int64_t first = 0; first < rows; first += batch) {
    step_together(
        current_job(), trainer,
        {samples.inputs, samples.targets, picked.slice(first, std::min(batch, rows - first))});
  }
}

// Over the rows from `first` on.
double mean_loss(const Mlp& network, const SplitSamples& samples, int64_t first) {
  const int64_t rows = samples.inputs.size(0) - first;
  return squared_error_together(current_job(), network, samples.inputs.slice(first, rows),
                                samples.targets.slice(first, rows)) /
         rows;
}

std::string fingerprint(const SplitSamples& samples, const MlpTrainer& trainer) {
  MemoryWeights all = trainer.weights();
  all.tensors["inputs"].values = samples.inputs.to_vector();
  all.tensors["targets"].values = samples.targets.to_vector();
  return concat(to_string(samples.inputs.device()), digest(all), samples.training_rows);
}

void fit(const Arguments& arguments) {
  Job& job = join_job();
  const bool saves = job.is_first() && arguments.has("--out");
  const int64_t epochs = arguments.integer_or("--epochs", 100, 1, 1000000000);
  const int64_t batch = mlp_batch(arguments);
  CourseRandom random(arguments.integer_or("--seed", 1, 0, UINT32_MAX));
  MlpTraining training;
  training.optimizer.rate = fraction_or(arguments, "--lr", 1e-3);
  training.math = mlp_math(arguments);
  require(arguments.has("--data") || path_exists(kCourseTable), kCourseTable,
          ": is not in this folder; name a table with --data, or see --help");
  const std::string path = arguments.text_or("--data", kCourseTable);
  if (saves) {
    const std::string& out = arguments.text("--out");
    require(!is_same_file(out, path), path, ": --out would overwrite it");
    require_replaceable(out, "a model of onecu-mlp", [&] {
      Regression::load(out);
      return true;
    });
  }

  Regression model;
  const SplitSamples samples = read_samples(path, arguments, model);
  model.widths = mlp_widths(arguments, samples.inputs.size(1), 1);
  MlpTrainer trainer(random.weights(model.widths), model.widths, samples.inputs.device(), training);
  note_unflagged_cpu(arguments);
  if (job.joined()) {
    job.require_same(concat(fingerprint(samples, trainer), ' ', batch, ' ', epochs, ' ',
                            training.optimizer.rate),
                     "table, flags or device");
  }

  const bool tests = samples.training_rows < samples.inputs.size(0);
  const double unit = model.target_scaling.deviations[0];
  std::vector<int32_t> order(samples.training_rows);
  std::iota(order.begin(), order.end(), 0);
  const Stopwatch clock;
  for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
    train_epoch(trainer, samples, order, batch);
    random.shuffle(order);  // While the device works.
    const double loss =
        unit * unit * mean_loss(trainer.model(), samples, tests ? samples.training_rows : 0);
    require(std::isfinite(loss), path, ": the loss is not finite after epoch ", epoch,
            "; try --scale, or a lower --lr");
    if (!job.is_first()) continue;
    std::fprintf(stderr, "epoch %" PRId64 ": %s loss %f, elapsed %0.4fs\n", epoch,
                 tests ? "test" : "training", loss, clock.seconds());
  }
  if (!saves) return;
  model.weights = trainer.weights();
  model.save(arguments.text("--out"));
}

}  // namespace

Command fit_command() {
  return {
      "train",
      "Fits a network to one column of a table, with Adam. The word train may be left out.\n"
      "The other commands, each with its own --help, are predict and bench.",
      " [--data FILE.csv] [FLAG...]",
      with_table_flags(
          {{"--data", "FILE", "default: bikeshare.csv"},
           {"--target", "COLUMN", "a name, or a number from 1 (default: the last that is kept)"},
           {"--drop", "A,B", "columns to leave out"},
           {"--scale", "", "give each column a mean of 0 and a deviation of 1"},
           {"--out", "FILE", "save the model, such as model.h5"},
           {"--epochs", "N", "default: 100"},
           kMlpHiddenFlag,
           kMlpBatchFlag,
           {"--lr", "X", "Adam's rate (default: 0.001)"},
           {"--split", "X", "the share of rows, from the top, to train on (default: 0.9)"},
           {"--seed", "N", "default: 1"},
           kCpuOrCudaFlag,
           kMlpMathFlag}),
      fit};
}

}  // namespace onecu
