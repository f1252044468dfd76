#pragma once

#include <cstddef>
#include <vector>

namespace onecu {

// Centres the xyz of one cloud, [points, channels] with at least one point, on their mean and
// scales them to a largest norm of 1. It works in float64 so that survey coordinates survive.
// Identical points become zeros. A NaN or an infinity stays one, for the model to report.
void fit_unit_sphere(std::vector<double>& values, size_t channels);

}  // namespace onecu
