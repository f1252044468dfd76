// Means and covariances over all points of a batch. With those of its input and its gradient, a
// pointwise layer and its BatchNorm need nothing else from the points; see
// ops/training/moment_norm.h.
#pragma once

#include "ops/training/point_matrix.h"

namespace onecu {

// Of `x` with itself.
Moments point_moments(const PointMatrix& x);

Moments point_moments(const PointMatrix& a, const PointMatrix& b, const Tensor& b_mean);

// a' b for each cloud, [clouds, width, width]: the gradient at point_transform's transforms.
Tensor cloud_products(const PointMatrix& a, const PointMatrix& b);

// `x` [rows, width] less `centre` [width].
Tensor centred(const Tensor& x, const Tensor& centre);

}  // namespace onecu
