#include "programs/mlp/regression.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "core/scalar.h"
#include "io/hdf5_weights.h"
#include "io/hdf5_writer.h"

namespace onecu {
namespace {

constexpr const char* kRegressionFormat = "onecu-mlp";
constexpr int kRegressionVersion = 1;
constexpr const char* kRegressionLayout = "a model from onecu-mlp --out";

template <class Item>
std::string one_per_line(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) text += concat(item, '\n');
  return text;
}

class RegressionFile {
 public:
  explicit RegressionFile(const std::string& path)
      : path_(path), file_(Hdf5Object::open_file(path, kRegressionLayout)) {
    std::string format;
    require(file_.attribute("format").read_text(format) && format == kRegressionFormat, path,
            ": is in another layout; expected ", kRegressionLayout);
    const auto version = whole_number("version");
    require(version == kRegressionVersion, path, ": has a model of version ", version,
            ", and this onecu-mlp reads version ", kRegressionVersion);
  }

  void check(bool intact, const std::string& part) const {
    require(intact, path_, ": is damaged: ", part, " is missing or does not fit the rest");
  }

  size_t whole_number(const char* name) const {
    double value = 0;
    check(file_.attribute(name).read_number(value) && value >= 0 && value <= UINT32_MAX, name);
    return static_cast<size_t>(value);
  }

  std::vector<std::string> lines(const char* name) const {
    std::istringstream all(text(name));
    std::vector<std::string> found;
    for (std::string line; std::getline(all, line);) found.push_back(line);
    return found;
  }

  template <class Number>
  std::vector<Number> numbers(const char* name) const {
    std::istringstream all(text(name));
    std::vector<Number> found;
    for (Number number = 0; all >> number;) found.push_back(number);
    return found;
  }

  StoredTensor tensor(const std::string& name, const std::vector<int64_t>& shape) const {
    StoredTensor stored = read_hdf5_tensor(file_, name, concat(path_, ": tensor ", name));
    check(
        stored.shape == shape && std::all_of(stored.values.begin(), stored.values.end(), is_finite),
        name);
    return stored;
  }

  ColumnScaling scaling(const std::string& name, int64_t columns) const {
    return {tensor(name + ".mean", {columns}).values,
            tensor(name + ".deviation", {columns}).values};
  }

 private:
  std::string text(const char* name) const {
    std::string value;
    check(file_.attribute(name).read_text(value), name);
    return value;
  }

  std::string path_;
  Hdf5Object file_;
};

}  // namespace

ColumnScaling ColumnScaling::none(size_t columns) {
  return {std::vector<float>(columns, 0), std::vector<float>(columns, 1)};
}

ColumnScaling ColumnScaling::standard(const std::vector<double>& values, size_t columns,
                                      int64_t rows) {
  // Distances from the first row, so that a constant column's variance is exactly 0.
  std::vector<double> sums(columns), squares(columns);
  for (size_t i = 0; i < rows * columns; ++i) {
    const double distance = values[i] - values[i % columns];
    sums[i % columns] += distance;
    squares[i % columns] += distance * distance;
  }
  ColumnScaling scaling = none(columns);
  for (size_t column = 0; column < columns; ++column) {
    const double shift = sums[column] / rows;
    const auto deviation = static_cast<float>(std::sqrt(squares[column] / rows - shift * shift));
    scaling.means[column] = static_cast<float>(values[column] + shift);
    if (deviation > 0) scaling.deviations[column] = deviation;
  }
  return scaling;
}

Tensor ColumnScaling::applied(const std::vector<double>& values, Device device) const {
  const auto columns = static_cast<int64_t>(means.size());
  const Tensor scaled({static_cast<int64_t>(values.size()) / columns, columns}, Device::kCpu);
  for (int64_t i = 0; i < scaled.elements(); ++i) {
    scaled.data()[i] =
        static_cast<float>((values[i] - means[i % columns]) / deviations[i % columns]);
  }
  return scaled.to(device);
}

Regression Regression::load(const std::string& path) {
  const RegressionFile file(path);
  Regression model;
  model.widths = file.numbers<int64_t>("widths");
  file.check(model.widths.size() >= 2 && model.widths.back() == 1, "widths");
  for (size_t layer = 0; layer + 1 < model.widths.size(); ++layer) {
    const std::string name = mlp_layer_name(layer);
    const int64_t in = model.widths[layer], out = model.widths[layer + 1];
    model.weights.tensors[name + ".weight"] = file.tensor(name + ".weight", {out, in});
    model.weights.tensors[name + ".bias"] = file.tensor(name + ".bias", {out});
  }
  model.feature_scaling = file.scaling("features", model.widths[0]);
  model.target_scaling = file.scaling("target", 1);
  model.table_width = file.whole_number("table_width");
  model.target = file.whole_number("target_column");
  model.features = file.numbers<size_t>("feature_columns");
  const size_t inputs = model.widths[0];
  const auto is_feature = [&](size_t c) { return c < model.table_width && c != model.target; };
  file.check(model.target < model.table_width && model.features.size() == inputs &&
                 std::all_of(model.features.begin(), model.features.end(), is_feature),
             "feature_columns");
  model.feature_names = file.lines("feature_names");
  file.check(model.feature_names.empty() || model.feature_names.size() == inputs, "feature_names");
  return model;
}

void Regression::save(const std::string& path) const {
  Hdf5Writer file(path, kRegressionFormat, kRegressionVersion);
  file.add_attribute("widths", one_per_line(widths));
  file.add_attribute("table_width", static_cast<int64_t>(table_width));
  file.add_attribute("target_column", static_cast<int64_t>(target));
  file.add_attribute("feature_columns", one_per_line(features));
  file.add_attribute("feature_names", one_per_line(feature_names));
  for (const auto& tensor : weights.tensors) file.add_dataset(tensor.first, tensor.second);
  file.add_dataset("features.mean", {feature_scaling.means, {widths[0]}});
  file.add_dataset("features.deviation", {feature_scaling.deviations, {widths[0]}});
  file.add_dataset("target.mean", {target_scaling.means, {1}});
  file.add_dataset("target.deviation", {target_scaling.deviations, {1}});
  file.commit();
}

std::vector<size_t> Regression::features_in(const Table& table) const {
  std::vector<size_t> columns = features;
  if (!feature_names.empty() && !table.names().empty()) {
    std::transform(feature_names.begin(), feature_names.end(), columns.begin(),
                   [&](const std::string& name) { return table.find_name(name); });
  } else if (table.width() == features.size()) {
    std::iota(columns.begin(), columns.end(), 0);
  } else if (table.width() + 1 == table_width) {
    for (size_t& column : columns) column -= column > target ? 1 : 0;
  } else {
    require(table.width() == table_width, table.path(), ": has ", table.width(),
            " columns; the model takes its training table's ", table_width,
            ", or those without the target, or its ", features.size(), " features alone");
  }
  return columns;
}

}  // namespace onecu
