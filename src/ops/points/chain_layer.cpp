#include "ops/points/chain_layer.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace onecu {
namespace {

// One vector for each column of [weight, group_weight, bias].
using LayerColumns = std::vector<std::vector<double>>;

void append_columns(LayerColumns& columns, const Tensor& matrix) {
  const std::vector<float> values = matrix.to_vector();
  for (int64_t column = 0; column < matrix.size(1); ++column) {
    columns.emplace_back(matrix.size(0));
    for (int64_t row = 0; row < matrix.size(0); ++row)
      columns.back()[row] = values[row * matrix.size(1) + column];
  }
}

// `layer` with these columns, each row of which is multiplied by its scale.
ChainLayer with_columns(ChainLayer layer, const LayerColumns& columns,
                        const std::vector<float>& scales) {
  const auto rows = static_cast<int64_t>(scales.size());
  const Device device = layer.affine.weight.device();
  size_t next = 0;
  const auto take = [&](int64_t count) {
    std::vector<float> values(rows * count);
    for (int64_t column = 0; column < count; ++column, ++next) {
      for (int64_t row = 0; row < rows; ++row)
        values[row * count + column] = static_cast<float>(columns[next][row] * scales[row]);
    }
    return Tensor::from_vector(values, {rows, count}, device);
  };
  layer.affine.weight = take(layer.affine.in());
  if (layer.group_weight.defined()) layer.group_weight = take(layer.group_weight.size(1));
  layer.affine.bias = take(1).flatten();
  return layer;
}

// The R of A = Q R, for which |R x| = |A x|, as the Cholesky factor of A'A. A column that depends
// on the earlier ones leaves a row of zeros.
LayerColumns triangular_factor(const LayerColumns& a) {
  const auto dot = [](const std::vector<double>& x, const std::vector<double>& y, size_t count) {
    return std::inner_product(x.data(), x.data() + count, y.data(), 0.0);
  };
  LayerColumns r(a.size(), std::vector<double>(a.size()));
  for (size_t j = 0; j < a.size(); ++j) {
    for (size_t i = 0; i <= j; ++i) {
      const double product = dot(a[i], a[j], a[j].size()), rest = product - dot(r[i], r[j], i);
      if (i == j) {
        r[j][j] = rest > 1e-10 * product ? std::sqrt(rest) : 0;
      } else if (r[i][i] > 0) {
        r[j][i] = rest / r[i][i];
      }
    }
  }
  return r;
}

}  // namespace

FoldedLayerNorm::FoldedLayerNorm(const ChainLayer& layer) {
  const int64_t in = layer.affine.in(), out = layer.affine.out();
  LayerColumns columns;
  append_columns(columns, layer.affine.weight);
  if (layer.group_weight.defined()) append_columns(columns, layer.group_weight);
  append_columns(columns, layer.affine.bias.reshape({out, 1}));
  for (std::vector<double>& column : columns) {
    const double mean =
        std::accumulate(column.begin(), column.end(), 0.0) / static_cast<double>(out);
    for (double& value : column) value -= mean;
  }
  centred = with_columns(layer, columns, layer.norm_weight.to_vector());

  const bool shrinks = in < out && !layer.group_weight.defined();
  if (shrinks) columns = triangular_factor(columns);
  const float scale = 1 / std::sqrt(static_cast<float>(out));
  deviations = with_columns(layer, columns, std::vector<float>(shrinks ? in : out, scale));
  // The factor's last row holds only a bias, which adds the same to every variance.
  if (shrinks) deviations.epsilon += static_cast<float>(std::pow(columns[in][in] * scale, 2));
}

}  // namespace onecu
