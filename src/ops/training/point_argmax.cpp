#include "ops/training/point_argmax.h"

#include "backends/cuda/point_mlp/training/argmax_rows.h"
#include "backends/cuda/point_mlp/training/point_argmax.h"
#include "backends/for_each.h"
#include "backends/reduce.h"
#include "ops/cloud_argmax.h"
#include "ops/linear.h"
#include "ops/points/pack.h"
#include "ops/relu.h"

namespace onecu {
namespace {

#if ONECU_WITH_CUDA
cuda::ArgmaxRows argmax_rows_of(const PointArgmax& argmax) {
  return {argmax.x.half_rows(),
          argmax.weight.data(),
          argmax.centre.data(),
          static_cast<int>(argmax.rows.size(0)),
          static_cast<int>(argmax.rows.size(1)),
          argmax.rows.data(),
          argmax.owners.data()};
}
#endif

void find_in_half(PointArgmax& argmax, const Tensor& bias, Activation activation) {
  const Clouds& batch = argmax.x.batch;
  const int width = static_cast<int>(argmax.weight.size(0));
  const int padded = static_cast<int>(round_up(width, cuda::kArgmaxWidthStep));
  const PackedTensor packed =
      pack_weight(argmax.weight, {PackOrder::kBlocks16, cuda::kMaxHalfWidth, padded, 0});
  const TensorOf<uint64_t> keys({batch.count(), width}, batch.device());
  argmax.values = Tensor(keys.shape(), batch.device());
  argmax.rows = IndexTensor(keys.shape(), batch.device());
  argmax.owners = IndexTensor({batch.rows()}, batch.device());
  ONECU_CUDA_ONLY(
      cuda::point_argmax({batch.segments(), argmax.x.half_rows(),
                          reinterpret_cast<const uint16_t*>(packed.data()), width, keys.data()}));
  ONECU_CUDA_ONLY(cuda::evaluate_argmax_rows(argmax_rows_of(argmax), keys.data(), bias.data(),
                                             activation, argmax.values.data()));
  static_cast<void>(bias), static_cast<void>(activation);
}

void find_exactly(PointArgmax& argmax, const Tensor& bias, Activation activation) {
  const Device device = argmax.x.device();
  const Clouds features = argmax.x.batch.with_points(argmax.x.exact);
  const int64_t width = argmax.weight.size(0);
  const CloudMaxima maxima = CloudMaxima::start(features.count(), width, device);
  const int64_t piece_rows = (int64_t{device == Device::kCuda ? 24 : 2} << 20) / width;
  int64_t first_row = 0;
  for_each_piece(features, device, piece_rows, [&](const Clouds& piece, int64_t first) {
    const Tensor y = linear(centred(piece.points(), argmax.centre), {argmax.weight, bias});
    raise_to_cloud_argmax(maxima.slice(first, piece.count()), piece.with_points(y), first_row);
    first_row += piece.rows();
  });
  if (activation == Activation::kRelu) relu_(maxima.values);
  argmax.values = maxima.values;
  argmax.rows = maxima.rows;
}

struct ExactArgmax {
  const float *x, *weight, *centre, *dy;
  const int32_t* rows;
  int64_t clouds, out, in;

  static ExactArgmax of(const PointArgmax& argmax, const Tensor& dy) {
    return {argmax.x.exact.data(), argmax.weight.data(), argmax.centre.data(), dy.data(),
            argmax.rows.data(),    dy.size(0),           dy.size(1),           argmax.x.width};
  }
};

struct ExactArgmaxProduct {
  ExactArgmax at;
  float factor;
  float* products;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t j = i % at.in;
    float sum = 0;
    for (int64_t item = i / at.in; item < at.clouds * at.out; item += at.out) {
      sum += at.dy[item] * (at.x[at.rows[item] * at.in + j] - at.centre[j]);
    }
    products[i] = factor * sum;
  }
};

// One thread takes a cloud's channels in order, since several may share an argmax row.
struct AddToExactArgmaxRows {
  ExactArgmax at;
  float* dx;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t first = i / at.in * at.out;
    const int64_t j = i % at.in;
    for (int64_t c = 0; c < at.out; ++c) {
      const int64_t place = at.rows[first + c] * at.in + j;
      if (at.x[place] > 0) dx[place] += at.dy[first + c] * at.weight[c * at.in + j];
    }
  }
};

// For each channel, the gradient's mean, and the squared length of all that it adds to dx.
struct ArgmaxChannelSums : Summing<3> {
  ArgmaxChannelSums(const PointArgmax& argmax, const Tensor& dy, const Tensor& mean_result,
                    const Tensor& energy_result)
      : Summing<3>{std::max(dy.size(0), argmax.x.width)},
        at(ExactArgmax::of(argmax, dy)),
        share(1 / static_cast<double>(argmax.x.rows())),
        means(mean_result.data()),
        energies(energy_result.data()) {}

  ExactArgmax at;
  double share;
  float *means, *energies;

  ONECU_HOST_DEVICE State load(int64_t c, int64_t i, int64_t /*column*/) const {
    const double gradient = i < at.clouds ? at.dy[i * at.out + c] : 0.0F;
    const double weight = i < at.in ? at.weight[c * at.in + i] : 0.0F;
    return {{gradient, gradient * gradient, weight * weight}};
  }
  ONECU_HOST_DEVICE void store(int64_t c, int64_t /*column*/, State total) const {
    means[c] = static_cast<float>(total.sums[0] * share);
    energies[c] = static_cast<float>(total.sums[1] * total.sums[2]);
  }
};

// Brings the gradient's whole length to just under 2^12. Its elements are then about a thousand
// times below fp16's limit, and the faint part that every point gets is still above its smallest
// numbers. Choosing anew from each gradient leaves no loss scale to tune or to save.
struct ChooseGradientScale : Summing<1> {
  ChooseGradientScale(const Tensor& channel_energies, const Tensor& result)
      : Summing<1>{channel_energies.elements()},
        energies(channel_energies.data()),
        scale(result.data()) {}

  const float* energies;
  float* scale;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t c, int64_t /*column*/) const {
    return {{energies[c]}};
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t /*column*/, State total) const {
    int exponent = 0;
    frexpf(fmaxf(sqrtf(static_cast<float>(total.sums[0])), 1e-15F), &exponent);
    *scale = ldexpf(1.0F, 12 - exponent);
  }
};

}  // namespace

PointArgmax point_argmax(const PointMatrix& x, const Tensor& weight, const Tensor& centre,
                         const Tensor& bias, Activation activation) {
  Affine{weight, bias}.require_input("point_argmax", x.width, x.device());
  require(x.after_relu && centre.shape() == Shape{x.width},
          "point_argmax: needs a ReLU's result and its mean");
  PointArgmax argmax{{}, x, weight, centre, {}, {}};
  if (x.is_half()) {
    find_in_half(argmax, bias, activation);
  } else {
    find_exactly(argmax, bias, activation);
  }
  return argmax;
}

ArgmaxGradient argmax_gradient(const PointArgmax& argmax, const Tensor& dy) {
  require_gradient_of("point_argmax", argmax.values, dy);
  const Device device = dy.device();
  const float share = 1 / static_cast<float>(argmax.x.rows());
  ArgmaxGradient result{{Tensor({dy.size(1)}, device), Tensor(argmax.weight.shape(), device)}, {}};
  float* covariance = result.moments.covariance.data();
  const Tensor energies({dy.size(1)}, device);
  reduce(device, dy.size(1), 1, ArgmaxChannelSums(argmax, dy, result.moments.mean, energies), 64);
  if (argmax.x.is_half()) {
    result.scale = Tensor({1}, device);
    reduce(device, 1, 1, ChooseGradientScale(energies, result.scale));
    ONECU_CUDA_ONLY(
        cuda::sum_argmax_products(argmax_rows_of(argmax), dy.data(), share, covariance));
  } else {
    for_each(device, argmax.weight.elements(),
             ExactArgmaxProduct{ExactArgmax::of(argmax, dy), share, covariance});
  }
  return result;
}

void add_to_argmax_rows(const PointArgmax& argmax, const Tensor& dy, const PointMatrix& dx) {
  require_gradient_of("point_argmax", argmax.values, dy);
  if (dx.is_half()) {
    ONECU_CUDA_ONLY(cuda::add_to_argmax_rows(argmax_rows_of(argmax), dy.data(), dx.half_rows()));
  } else {
    for_each(dy.device(), dy.size(0) * dx.width,
             AddToExactArgmaxRows{ExactArgmax::of(argmax, dy), dx.exact.data()});
  }
}

}  // namespace onecu
