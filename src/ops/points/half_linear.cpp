#include "ops/points/half_linear.h"

#include "backends/for_each.h"
#include "ops/cloud_max.h"
#include "ops/linear.h"
#include "ops/map.h"

namespace onecu {
namespace {

constexpr int64_t kPlainValuesAtOnce = int64_t{1} << 24;

struct RoundRowPiece {
  const float* x;
  EightHalves* rounded;
  int64_t width, pieces;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t piece) const {
    float values[8];
    for (int i = 0; i < 8; ++i) {
      values[i] = 8 * piece + i < width ? x[row * width + 8 * piece + i] : 0.0F;
    }
    rounded[row * pieces + piece] = EightHalves::rounded(values);
  }
};

struct WidenRowPiece {
  const EightHalves* x;
  float* widened;
  int64_t width, pieces;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t piece) const {
    const EightHalves values = x[row * pieces + piece];
    for (int i = 0; i < 8; ++i) {
      if (8 * piece + i < width) widened[row * width + 8 * piece + i] = values[i];
    }
  }
};

struct ActivateIfFinite {
  Activation activation;

  ONECU_HOST_DEVICE float operator()(float x) const {
    return is_finite(x) ? activate(activation, x) : NAN;
  }
};

}  // namespace

HalfMatrix to_half_matrix(const Tensor& x) {
  require(x.rank() == 2, "half_linear: input ", x.shape(), " is not [rows, channels]");
  const int64_t pieces = ceil_div(x.size(1), 8);
  HalfMatrix y{TensorOf<EightHalves>({x.size(0), pieces}, x.device()), x.size(1)};
  for_each_cell(x.device(), y.rows(), pieces,
                RoundRowPiece{x.data(), y.pieces.data(), y.width, pieces});
  return y;
}

Tensor to_tensor(const HalfMatrix& x) {
  Tensor y({x.rows(), x.width}, x.device());
  for_each_cell(x.device(), x.rows(), x.pieces.size(1),
                WidenRowPiece{x.pieces.data(), y.data(), x.width, x.pieces.size(1)});
  return y;
}

HalfLinear::HalfLinear(const Affine& layer, Activation activation, PointKernel kernel)
    : in_(layer.in()),
      out_(layer.out()),
      activation_(activation),
      kernel_(choose_kernel(kernel, layer.weight.device(), Precision::kFp16, {})) {
  layer.require_input("half_linear", in_, layer.weight.device());
  require(in_ > 0 && out_ > 0, "half_linear: weight ", layer.weight.shape(), " is empty");
  rounded_ = {to_tensor(to_half_matrix(layer.weight)), layer.bias.clone()};
}

Tensor HalfLinear::forward(const HalfMatrix& x) const {
  require_input(x);
  Tensor y = linear(to_tensor(x), rounded_);
  map_in_place(y, ActivateIfFinite{activation_});
  return y;
}

HalfMatrix HalfLinear::forward_half(const HalfMatrix& x) const {
  return to_half_matrix(forward(x));
}

void HalfLinear::raise_to_cloud_max(const Tensor& maxima, const HalfMatrix& x,
                                    const Clouds& clouds) const {
  require_input(x);
  require_same_device("half_linear", x, clouds);
  require_same_device("half_linear", x, maxima);
  require(clouds.rows() == x.rows(), "half_linear: the clouds have ", clouds.rows(),
          " points, and the input has ", x.rows(), " rows");
  require(maxima.shape() == Shape{clouds.count(), out_}, "half_linear: maxima ", maxima.shape(),
          " are not [", clouds.count(), " clouds, ", out_, "]");
  int64_t first_row = 0;
  for_each_piece(
      clouds, x.device(), ceil_div(kPlainValuesAtOnce, in_ + out_),
      [&](const Clouds& piece, int64_t first_cloud) {
        const Tensor y = forward(HalfMatrix{x.pieces.slice(first_row, piece.rows()), in_});
        onecu::raise_to_cloud_max(maxima.slice(first_cloud, piece.count()), piece.with_points(y));
        first_row += piece.rows();
      });
}

void HalfLinear::require_input(const HalfMatrix& x) const {
  require(x.width == in_, "half_linear: input has ", x.width, " channels, weight expects ", in_);
  require_same_device("half_linear", x, rounded_.bias);
}

}  // namespace onecu
