// Which rows of a matrix belong to which cloud. Unlike Clouds, it also describes matrices with a
// fixed number of rows for each cloud, and does so without any offsets on the device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/search_args.h"

namespace onecu {

class CloudLayout {
 public:
  // `each` rows for every one of `clouds` clouds.
  CloudLayout(int64_t clouds, int64_t each)
      : rows_{{nullptr, 0, 0, static_cast<int>(clouds)}, each, each} {}

  // `each` rows for every point of `clouds`.
  explicit CloudLayout(const Clouds& clouds, int64_t each = 1) : CloudLayout(clouds.count(), 0) {
    int64_t most = 0;
    for (int64_t cloud = 0; cloud < clouds.count(); ++cloud)
      most = std::max(most, clouds.size(cloud));
    rows_.each = rows_.largest = each * most;
    if (most * clouds.count() == clouds.rows()) return;
    ragged_ = clouds;
    rows_.points = clouds.segments(), rows_.each = each;
  }

  int64_t clouds() const { return rows_.clouds(); }
  int64_t size(int64_t cloud) const { return rows_.each * (is_ragged() ? ragged_.size(cloud) : 1); }
  int64_t rows() const { return rows_.each * (is_ragged() ? ragged_.rows() : clouds()); }

  // For a kernel on `device`. Both throw, in the name of `op`, if the layout does not suit.
  const CloudRows& on(const char* op, Device device) const {
    require(rows() <= kMaxRows, op, ": a batch has at most ", int64_t{kMaxRows}, " rows");
    require(!is_ragged() || ragged_.device() == device, op, ": the clouds are not on ",
            to_string(device));
    return rows_;
  }
  template <class T>
  const CloudRows& of(const char* op, const TensorOf<T>& matrix) const {
    require(matrix.rank() == 2 && matrix.size(0) == rows(), op, ": ", matrix.shape(),
            " is not a matrix of ", rows(), " rows");
    return on(op, matrix.device());
  }

 private:
  static constexpr int64_t kMaxRows = int64_t{1} << 30;

  bool is_ragged() const { return rows_.points.offsets != nullptr; }

  CloudRows rows_;
  Clouds ragged_;  // It keeps the offsets alive.
};

// A matrix, and the clouds that own its rows.
template <class T>
struct CloudMatrixOf {
  TensorOf<T> values;
  CloudLayout layout;
};

using CloudMatrix = CloudMatrixOf<float>;
// Each index counts from the first row of its own cloud.
using CloudIndices = CloudMatrixOf<int32_t>;

inline CloudMatrix as_cloud_matrix(const Clouds& clouds) {
  return {clouds.points(), CloudLayout(clouds)};
}

}  // namespace onecu
