#include "core/unit_sphere.h"

#include <algorithm>
#include <cmath>

namespace onecu {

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

}  // namespace onecu
