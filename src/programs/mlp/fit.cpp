#include "programs/mlp/fit.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <iomanip>
#include <numeric>
#include <sstream>

#include "cli/checkpoint_flags.h"
#include "cli/device_flag.h"
#include "cli/dump_steps.h"
#include "cli/job.h"
#include "cli/stopwatch.h"
#include "io/checkpoint_file.h"
#include "io/input_file.h"
#include "io/output_file.h"
#include "programs/mlp/course_random.h"
#include "programs/mlp/regression.h"
#include "programs/mlp/settings.h"
#include "programs/mlp/table_batches.h"
#include "runtime/regressor.h"
#include "training/digest.h"

namespace onecu {
namespace {

constexpr CheckpointFormat kTableCheckpoints{read_checkpoint, write_checkpoint};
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

// Prints the loss after each epoch.
class TableTrainer : public GraphTrainer {
 public:
  // `unit` is the target's deviation, by which the samples were divided.
  TableTrainer(TrainingSetup setup, SplitSamples samples, std::string path, double unit)
      : GraphTrainer(std::move(setup)),
        network_(graph()),
        samples_(std::move(samples)),
        path_(std::move(path)),
        unit_(unit) {}

 private:
  void test(EpochMetrics& metrics) const override {
    const bool has_test_rows = samples_.training_rows < samples_.inputs.size(0);
    const int64_t first = has_test_rows ? samples_.training_rows : 0,
                  rows = samples_.inputs.size(0) - first;
    const double error = network_.squared_error(samples_.inputs.slice(first, rows),
                                                samples_.targets.slice(first, rows), current_job());
    const double loss = unit_ * unit_ * (error / rows);
    const int64_t epoch = steps_done() / steps_per_epoch();
    require(std::isfinite(loss), path_, ": the loss is not finite after epoch ", epoch, "; ",
            setup().remedy);
    (has_test_rows ? metrics.test_loss : metrics.loss) = static_cast<float>(loss);
    if (!current_job().is_first()) return;
    std::fprintf(stderr, "epoch %" PRId64 ": %s loss %f, elapsed %0.4fs\n", epoch,
                 has_test_rows ? "test" : "training", loss, clock_.seconds());
  }

  Regressor network_;
  SplitSamples samples_;
  std::string path_;
  double unit_;
  Stopwatch clock_;
};

void fit(const Arguments& arguments) {
  Job& job = join_job();
  const bool saves = job.is_first() && arguments.has("--out");
  const int64_t epochs = arguments.integer_or("--epochs", 100, 1, 1000000000);
  const int64_t batch = mlp_batch(arguments);
  const int64_t seed = arguments.integer_or("--seed", 1, 0, UINT32_MAX);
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
  require_free_checkpoint(arguments, kTableCheckpoints);

  Regression model;
  const SplitSamples samples = read_samples(path, arguments, model);
  model.widths = mlp_widths(arguments, samples.inputs.size(1), 1);
  CourseRandom random(seed);
  const MemoryWeights start = random.weights(model.widths);
  TrainingSetup setup =
      mlp_training(mlp(Scope(start), model.widths, {}, samples.inputs.device()), training,
                   std::make_shared<TableBatches>(samples, batch, random, job), epochs, job);
  // The rate is constant, so a finished run may be resumed with more epochs.
  setup.settings = {{"lr", concat(std::setprecision(15), training.optimizer.rate)},
                    {"seed", concat(seed)},
                    {"hidden", arguments.text_or("--hidden", "256,256,256")},
                    {"starting weights", digest(start)}};
  setup.remedy = "try --scale, or a lower --lr";
  note_unflagged_cpu(arguments);
  if (job.joined()) {
    job.require_same(
        concat(to_string(samples.inputs.device()), setup.batches->settings().at("table"),
               digest(start), ' ', samples.training_rows, ' ', batch, ' ', epochs, ' ',
               training.optimizer.rate),
        "table, flags or device");
  }
  TableTrainer trainer(std::move(setup), samples, path, model.target_scaling.deviations[0]);
  if (arguments.has("--dump-steps")) {
    arguments.forbid({"--checkpoint"}, "--dump-steps");
    train_and_dump_steps(trainer, arguments.text("--dump-steps"));
  } else {
    run_to_the_end(trainer, arguments, kTableCheckpoints);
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
           kCheckpointFlag,
           kResumeFlag,
           kSaveEveryFlag,
           {"--epochs", "N", "default: 100"},
           kMlpHiddenFlag,
           kMlpBatchFlag,
           {"--lr", "X", "Adam's rate (default: 0.001)"},
           {"--split", "X", "the share of rows, from the top, to train on (default: 0.9)"},
           {"--seed", "N", "default: 1"},
           {"--dump-steps", "DIR", "a new folder for the state after each step, for beat.py"},
           kCpuOrCudaFlag,
           kMlpMathFlag}),
      fit};
}

}  // namespace onecu
