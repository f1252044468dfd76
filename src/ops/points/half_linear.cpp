#include "ops/points/half_linear.h"

#include "backends/cuda/gemm/linear_half.h"
#include "backends/for_each.h"
#include "ops/cloud_max.h"
#include "ops/fill.h"
#include "ops/linear.h"
#include "ops/map.h"

namespace onecu {
namespace {

constexpr int64_t kPlainValuesAtOnce = int64_t{1} << 24;
constexpr int64_t kMostRowsOrPieces = int64_t{1} << 30;  // The kernels index both with an int.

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

// From the rows of a HalfMatrix to the order of HalfWeights.
struct PackWeightPiece {
  DenseLoader weight;
  EightHalves* packed;
  int64_t columns;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t line = index / kPiecesPerKTile;
    const int column = static_cast<int>(line % columns);
    const int piece = static_cast<int>(line / columns * kPiecesPerKTile + index % kPiecesPerKTile);
    const bool real = column < weight.rows && piece < weight.row_pieces;
    packed[index] = real ? weight.row(column)[piece] : EightHalves{};
  }
};

struct ActivateOrNan {
  Activation activation;

  ONECU_HOST_DEVICE float operator()(float x) const { return activate_or_nan(activation, x); }
};

DenseLoader loader_of(const HalfMatrix& x) {
  return {x.pieces.data(), static_cast<int>(x.rows()), static_cast<int>(x.pieces.size(1))};
}

#if ONECU_WITH_CUDA
cuda::LinearHalfKernels linear_kernels_of(PointKernel kernel) {
  if (kernel == PointKernel::kWgmma) return cuda::linear_half_wgmma();
  return kernel == PointKernel::kMma ? cuda::linear_half_mma() : cuda::linear_half_wmma();
}
#endif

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
  const Device device = layer.weight.device();
  layer.require_input("half_linear", in_, device);
  const Shape packed{ceil_div(in_, 8 * kPiecesPerKTile), round_up(out_, 8), kPiecesPerKTile};
  require(packed.elements() > 0 && packed.elements() <= kMostRowsOrPieces, "half_linear: weight ",
          layer.weight.shape(), " is empty or too large");
  bias_ = zeros({round_up(out_, 8)}, device);
  bias_.slice(0, out_).copy_from(layer.bias);
  const HalfMatrix rounded = to_half_matrix(layer.weight);
  if (!on_tensor_cores()) {
    rounded_weight_ = to_tensor(rounded);
    return;
  }
  packed_weight_ = TensorOf<EightHalves>(packed, device);
  for_each(device, packed_weight_.elements(),
           PackWeightPiece{loader_of(rounded), packed_weight_.data(), bias_.elements()});
}

Tensor HalfLinear::forward(const HalfMatrix& x) const {
  require_input(x);
  if (!on_tensor_cores()) {
    Tensor y = linear(to_tensor(x), {rounded_weight_, bias_.slice(0, out_)});
    map_in_place(y, ActivateOrNan{activation_});
    return y;
  }
  Tensor y({x.rows(), out_}, x.device());
  launch(x, nullptr, y.data());
  return y;
}

HalfMatrix HalfLinear::forward_half(const HalfMatrix& x) const {
  if (!on_tensor_cores()) return to_half_matrix(forward(x));
  require_input(x);
  HalfMatrix y{TensorOf<EightHalves>({x.rows(), ceil_div(out_, 8)}, x.device()), out_};
  launch(x, y.pieces.data(), nullptr);
  return y;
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
  if (on_tensor_cores() && x.rows() > 0) {
    ONECU_CUDA_ONLY(return linear_kernels_of(kernel_).segment_max(
        loader_of(x), packed_weights(),
        {bias_.data(), activation_, clouds.segments(), static_cast<int>(out_), maxima.data()}));
  }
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
  require(x.rows() <= kMostRowsOrPieces, "half_linear: input has more than ", kMostRowsOrPieces,
          " rows");
  require_same_device("half_linear", x, bias_);
}

HalfWeights HalfLinear::packed_weights() const {
  return {packed_weight_.data(), static_cast<int>(packed_weight_.size(1)),
          static_cast<int>(packed_weight_.size(0))};
}

void HalfLinear::launch(const HalfMatrix& x, EightHalves* half_output, float* float_output) const {
  if (x.rows() == 0) return;
  const BiasActivationEpilogue epilogue{reinterpret_cast<const EightFloats*>(bias_.data()),
                                        activation_,
                                        static_cast<int>(x.rows()),
                                        static_cast<int>(out_),
                                        half_output,
                                        float_output};
  static_cast<void>(epilogue);  // In a build without CUDA.
  ONECU_CUDA_ONLY(linear_kernels_of(kernel_).store(loader_of(x), packed_weights(), epilogue));
}

}  // namespace onecu
