#include "io/slab_reader.h"

#include <algorithm>
#include <cmath>

#include "core/trace.h"

namespace onecu {
namespace {

constexpr int64_t kSlabValues = int64_t{24} << 20;

// A NaN or an infinity stays one, for the model to report.
void fit_unit_sphere(std::vector<double>& values, size_t channels) {
  const auto points = static_cast<double>(values.size()) / static_cast<double>(channels);
  for (size_t axis = 0; axis < 3; ++axis) {
    // Relative to the first point, the mean of identical points is exact.
    const double origin = values[axis];
    double total = 0;
    for (size_t i = axis; i < values.size(); i += channels) total += values[i] -= origin;
    for (size_t i = axis; i < values.size(); i += channels) values[i] -= total / points;
  }
  double radius = 0;
  for (size_t i = 0; i < values.size(); i += channels) {
    radius = std::max(radius, std::hypot(std::hypot(values[i], values[i + 1]), values[i + 2]));
  }
  if (radius == 0) return;
  for (size_t i = 0; i < values.size(); i += channels) {
    for (size_t axis = 0; axis < 3; ++axis) values[i + axis] /= radius;
  }
}

}  // namespace

SlabReader::SlabReader(const CloudFile& file, int64_t channels, Coordinates coordinates,
                       Memory memory)
    : file_(file), coordinates_(coordinates) {
  int64_t rows = std::min(kSlabValues / channels, file.offsets(0, file.count()).back());
  for (const CloudEntry& entry : file.entries()) rows = std::max(rows, entry.points);
  space_ = Tensor({rows, channels}, memory);
}

Clouds SlabReader::next() {
  const TraceRange range("read clouds");
  const int64_t first = position_;
  int64_t rows = 0;
  while (!done() && rows + file_.entries()[position_].points <= space_.size(0)) {
    read_cloud(position_, space_.data() + rows * space_.size(1));
    rows += file_.entries()[position_++].points;
  }
  return {space_.slice(0, rows), file_.offsets(first, position_ - first)};
}

void SlabReader::read_cloud(int64_t cloud, float* values) {
  const int64_t channels = space_.size(1);
  if (coordinates_ == Coordinates::kAsStored) return file_.read_points(cloud, channels, values);
  precise_.resize(file_.entries()[cloud].points * channels);
  file_.read_points(cloud, channels, precise_.data());
  fit_unit_sphere(precise_, channels);
  std::copy(precise_.begin(), precise_.end(), values);
}

}  // namespace onecu
