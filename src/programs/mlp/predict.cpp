#include "programs/mlp/predict.h"

#include "cli/device_flag.h"
#include "cli/job.h"
#include "core/scalar.h"
#include "io/csv_writer.h"
#include "programs/mlp/regression.h"
#include "programs/mlp/settings.h"
#include "runtime/regressor.h"

namespace onecu {
namespace {

std::vector<float> predictions_for(const Regression& model, const Table& table, Device device) {
  const Tensor inputs =
      model.feature_scaling.applied(table.numbers(model.features_in(table)), Device::kCpu);
  const Regressor network(mlp(Scope(model.weights), model.widths, {}, device));
  std::vector<float> values = network.predict_on_host(inputs, current_job()).to_vector();
  for (int64_t row = 0; row < table.rows(); ++row) {
    values[row] = values[row] * model.target_scaling.deviations[0] + model.target_scaling.means[0];
    require(is_finite(values[row]), table.path(), ": row ", table.row_number(row),
            " is too far from the training data: its prediction overflows");
  }
  return values;
}

void predict_table(const Arguments& arguments) {
  const bool writes = join_job().is_first();
  const std::string& out = arguments.text("--out");
  for (const char* flag : {"--model", "--data"}) {
    require(!is_same_file(out, arguments.text(flag)), arguments.text(flag),
            ": --out would overwrite it");
  }
  if (writes) require_replaceable_by_predictions(out, "prediction");
  const Regression model = Regression::load(arguments.text("--model"));
  const Table table(arguments.text("--data"), arguments);
  const std::vector<float> values = predictions_for(model, table, flagged_device(arguments));
  if (!writes) return;
  CsvWriter file(out);
  note_unflagged_cpu(arguments);
  file.add_text("prediction");
  file.end_row();
  for (const float value : values) {
    file.add_float(value);
    file.end_row();
  }
  file.commit();
}

}  // namespace

Command predict_command() {
  return {"predict", "Writes a saved model's prediction for each row of a table.",
          " --model FILE --data FILE.csv --out FILE.csv [FLAG...]",
          with_table_flags({{"--model", "FILE", "from --out, in training"},
                            {"--data", "FILE", "a table that holds the model's features"},
                            {"--out", "FILE", "a CSV file of one column"},
                            kCpuOrCudaFlag}),
          predict_table};
}

}  // namespace onecu
