#include "ops/training/point_argmax.h"

#include "backends/cuda/point_mlp/training/argmax_rows.h"
#include "backends/cuda/point_mlp/training/point_argmax.h"
#include "backends/for_each.h"
#include "backends/moment_gradient.h"
#include "ops/cloud_argmax.h"
#include "ops/fill.h"
#include "ops/linear.h"
#include "ops/points/point_batch.h"
#include "ops/points/pruning_counter.h"
#include "ops/relu.h"
#include "ops/sum.h"
#include "ops/unary.h"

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

// From here on, pruning gains even on uniform noise with new weights. The sort gives each cloud one
// SM, so a smaller batch does not repay it.
constexpr int64_t kLeastPrunedCloudRows = 16384;
constexpr int64_t kLeastPrunedBatchRows = 2000000;

void find_in_half(PointArgmax& argmax, const Tensor& bias, Activation activation,
                  const SortedRows* sorted) {
  const Clouds& batch = argmax.x.batch;
  const int width = static_cast<int>(argmax.weight.size(0));
  const TensorOf<uint16_t> packed({round_up(width, cuda::kArgmaxWidthStep), cuda::kMaxHalfWidth},
                                  batch.device());
  const TensorOf<uint64_t> keys({batch.count(), width}, batch.device());
  argmax.values = Tensor(keys.shape(), batch.device());
  argmax.rows = IndexTensor(keys.shape(), batch.device());
  argmax.owners = IndexTensor({batch.rows()}, batch.device());
  PruningCounter* const counter = sorted != nullptr ? PruningCounter::current() : nullptr;
  if (counter != nullptr) counter->add_pass(batch.rows() * width, 0);
  ONECU_CUDA_ONLY(cuda::point_argmax(
      {batch.segments(), argmax.x.half_rows(), packed.data(), width, keys.data()},
      argmax.weight.data(), argmax.owners.data(), sorted != nullptr ? &sorted->tiles : nullptr,
      counter != nullptr ? counter->device_count() : nullptr));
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
      dx[at.rows[first + c] * at.in + j] += at.dy[first + c] * at.weight[c * at.in + j];
    }
  }
};

void pass_back_in_half(const PointArgmax& argmax, const Tensor& dy, float share,
                       const MomentNormBackward* layer, ArgmaxGradient& result) {
  const Tensor energies({dy.size(1)}, dy.device());
  const TensorOf<cuda::ArgmaxTerm> terms(dy.shape(), dy.device());
  result.passed.scale = Tensor({1}, dy.device());
  result.passed.owners = argmax.owners;
  const cuda::PooledGradient gradient{
      dy.data(), argmax.activation == Activation::kRelu ? argmax.values.data() : nullptr,
      energies.data(), terms.data()};
  const ChannelMomentGradient then =
      layer != nullptr ? layer->reducer(result.moments) : ChannelMomentGradient{};
  ONECU_CUDA_ONLY(cuda::sum_argmax_products(argmax_rows_of(argmax), gradient, share,
                                            result.moments.mean.data(),
                                            result.moments.covariance.data(), then));
  if (layer != nullptr) result.correction = layer->correction();
  ONECU_CUDA_ONLY(cuda::spread_to_argmax_rows(argmax_rows_of(argmax), gradient,
                                              result.passed.half_rows(), result.passed.scale.data(),
                                              layer != nullptr));
  static_cast<void>(gradient), static_cast<void>(then), static_cast<void>(share);
}

void pass_back_exactly(const PointArgmax& argmax, const Tensor& dy, float share,
                       const MomentNormBackward* layer, ArgmaxGradient& result) {
  const Tensor gated =
      argmax.activation == Activation::kRelu ? relu_backward(argmax.values, dy) : dy;
  const ExactArgmax at = ExactArgmax::of(argmax, gated);
  sum_into(result.moments.mean, gated, 0);
  scale_(result.moments.mean, share);
  for_each(dy.device(), argmax.weight.elements(),
           ExactArgmaxProduct{at, share, result.moments.covariance.data()});
  if (layer != nullptr) {
    layer->write_gradients(result.moments);
    result.correction = layer->correction();
  }
  fill(result.passed.exact, 0);
  for_each(dy.device(), at.clouds * at.in, AddToExactArgmaxRows{at, result.passed.exact.data()});
}

}  // namespace

bool SortedRows::suit(const GpuInfo& gpu, int64_t point_channels, int64_t in, int64_t out,
                      Pruning pruning) {
  return pruning != Pruning::kNever && gpu.code_has_wgmma && can_sort(point_channels) &&
         in > cuda::kMaxHalfWidth / 2 && in <= cuda::kMaxHalfWidth &&
         (pruning == Pruning::kWherePossible || out >= 1024);
}

bool SortedRows::pay_for(const Clouds& clouds, Pruning pruning) {
  return clouds.rows() <= PointBatch::kMaxSortedRows &&
         (pruning == Pruning::kWherePossible ||
          clouds.rows() >= std::max(kLeastPrunedBatchRows, kLeastPrunedCloudRows * clouds.count()));
}

SortedRows::SortedRows(const Clouds& clouds) {
  require(clouds.device() == Device::kCuda && can_sort(clouds.channels()),
          "point_argmax: only clouds of 3 to 6 channels on a GPU can be sorted");
  tiles.numbers_rows = true;
  memory = sort_into_tiles(clouds, tiles);
}

PointArgmax point_argmax(const PointMatrix& x, const Tensor& weight, const Tensor& centre,
                         const Tensor& bias, Activation activation, const SortedRows* sorted) {
  Affine{weight, bias}.require_input("point_argmax", x.width, x.device());
  require(x.after_relu && centre.shape() == Shape{x.width},
          "point_argmax: needs a ReLU's result and its mean");
  require(sorted == nullptr ||
              (x.is_half() && SortedRows::suit(gpu_info(), sorted->tiles.channels, x.width,
                                               weight.size(0), Pruning::kWherePossible)),
          "point_argmax: only 65 to 128 channels in fp16 on Hopper can be pruned");
  PointArgmax argmax{{}, x, weight, centre, activation, {}, {}};
  if (x.is_half()) {
    find_in_half(argmax, bias, activation, sorted);
  } else {
    find_exactly(argmax, bias, activation);
  }
  return argmax;
}

ArgmaxGradient argmax_gradient(const PointArgmax& argmax, const Tensor& dy,
                               const MomentNormBackward* layer) {
  require_gradient_of("point_argmax", argmax.values, dy);
  const Device device = dy.device();
  const float share = 1 / static_cast<float>(argmax.x.rows());
  ArgmaxGradient result{{Tensor({dy.size(1)}, device), Tensor(argmax.weight.shape(), device)},
                        argmax.x.alike(argmax.x.width),
                        {}};
  if (argmax.x.is_half()) {
    pass_back_in_half(argmax, dy, share, layer, result);
  } else {
    pass_back_exactly(argmax, dy, share, layer, result);
  }
  return result;
}

}  // namespace onecu
