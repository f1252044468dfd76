// A trained model, with all that it takes to apply it to another table. docs/mlp.md has its format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/mlp.h"
#include "programs/mlp/table.h"

namespace onecu {

// The network sees (x - mean) / deviation of each column.
struct ColumnScaling {
  std::vector<float> means;
  std::vector<float> deviations;

  static ColumnScaling none(size_t columns);
  // From the first `rows` of `values`. A constant column gets a deviation of 1.
  static ColumnScaling standard(const std::vector<double>& values, size_t columns, int64_t rows);

  Tensor applied(const std::vector<double>& values, Device device) const;
};

struct Regression {
  MlpWidths widths;
  MemoryWeights weights;
  ColumnScaling feature_scaling;
  ColumnScaling target_scaling;

  // Of the training table.
  size_t table_width = 0;
  size_t target = 0;
  std::vector<size_t> features;
  std::vector<std::string> feature_names;  // Empty if it had no header.

  static Regression load(const std::string& path);
  void save(const std::string& path) const;

  // By name if both tables have a header, and else by place.
  std::vector<size_t> features_in(const Table& table) const;
};

}  // namespace onecu
