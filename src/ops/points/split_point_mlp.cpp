#include "ops/points/split_point_mlp.h"

#include <cmath>
#include <utility>

#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/pruned/bound_tiles_mma.h"
#include "backends/cuda/point_mlp/split/fp16x3.h"
#include "backends/for_each.h"
#include "ops/fill.h"
#include "ops/points/pruning_counter.h"
#include "ops/transform.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace onecu {
namespace {

// How large each output is for inputs of the given sizes, if the terms do not cancel.
std::vector<double> typical_outputs(const std::vector<float>& weight,
                                    const std::vector<float>& bias,
                                    const std::vector<double>& inputs) {
  std::vector<double> outputs(bias.size());
  for (size_t row = 0; row < bias.size(); ++row) {
    double squares = static_cast<double>(bias[row]) * bias[row];
    for (size_t column = 0; column < inputs.size(); ++column) {
      const double term = weight[row * inputs.size() + column] * inputs[column];
      squares += term * term;
    }
    outputs[row] = std::sqrt(squares);
  }
  return outputs;
}

// The nearest power of two. It keeps 0, infinity and NaN.
double nearest_power_of_two(double value) { return std::exp2(std::round(std::log2(value))); }

// A zero stays one, even in a channel whose scale is 0.
ONECU_HOST_DEVICE inline float in_units_of(double scale, double value) {
  return value == 0 ? 0 : static_cast<float>(value / scale);
}

#if ONECU_WITH_CUDA
// The first layer stays in fp32. Each other matrix becomes two, of high and of low parts.
struct PackSplitElement {
  const float* weight;
  const double *in_scales, *out_scales;
  void* packed;
  int out, in;
  PackLayout layout;

  __device__ void operator()(int64_t matrix, int64_t within) const {
    const int row = static_cast<int>(within) / layout.in;
    const int column = static_cast<int>(within) % layout.in;
    float value = 0;
    if (row < out && column < in) {
      value = in_units_of(out_scales[row],
                          weight[(matrix * out + row) * in + column] * in_scales[column]);
    }
    const int index = layout.index(row, column);
    if (!layout.is_half()) {
      static_cast<float*>(packed)[matrix * layout.elements() + index] = value;
      return;
    }
    // Only a transform can make a weight so large. The NaN sends its cloud to the fma kernel.
    if (fabsf(value) > cuda::kLargestSplitWeight) value = NAN;
    __half* const high = static_cast<__half*>(packed) + 2 * matrix * layout.elements() + index;
    *high = __float2half(value);
    high[layout.elements()] = __float2half((value - __half2float(*high)) * cuda::kLowScale);
  }
};

const PointTier kSplitTier{PointKernel::kMma, cuda::point_mlp_max_fp16x3, cuda::bound_tiles_mma,
                           cuda::finish_tiles_fp16x3};
#endif

}  // namespace

bool SplitPointMlp::runs(const PointMlpWidths& widths, const GpuInfo& gpu) {
  return gpu.code_capability >= 80 && kernel_runs(PointKernel::kMma, widths);
}

SplitPointMlp::SplitPointMlp(std::vector<Affine> layers, Activation last_activation)
    : plain_(std::move(layers), last_activation, PointKernel::kFma, Precision::kFp32) {
  const PointMlpWidths widths = widths_of(plain_.layers_);
  require(runs(widths, gpu_info()), "the fp16x3 kernel cannot run point layers of ",
          widths_text(widths), " channels on this card");
  std::vector<double> sizes(widths[0], 1);
  scales_.push_back(TensorOf<double>::from_vector(sizes, {widths[0]}, Device::kCuda));
  for (const Affine& layer : plain_.layers_) {
    const int index = static_cast<int>(packed_.size());
    // The last bias follows the maximum, in fp32.
    std::vector<float> bias =
        &layer == &plain_.layers_.back() ? std::vector<float>(layer.out()) : layer.bias.to_vector();
    sizes = typical_outputs(layer.weight.to_vector(), bias, sizes);
    std::vector<double> scales(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      scales[i] = nearest_power_of_two(sizes[i] / cuda::kTypicalActivation);
      bias[i] = in_units_of(scales[i], bias[i]);
    }
    scales_.push_back(TensorOf<double>::from_vector(scales, {layer.out()}, Device::kCuda));
    const PackLayout layout = pack_layout(PointKernel::kMma, widths, index);
    packed_.push_back({layout, pack(layer.weight, index, layout),
                       pack_bias(Tensor::from_vector(bias, {layer.out()}, Device::kCuda), layout)});
  }
  inverse_norms_ = inverse_row_norms(packed_.back().weight, packed_.back().layout);
}

PackedTensor SplitPointMlp::pack(const Tensor& weight, int layer, const PackLayout& layout) const {
  const int64_t matrices = weight.shape().product(0, weight.rank() - 2);
  PackedTensor packed = packed_space(matrices * (layout.is_half() ? 2 : 1), layout, Device::kCuda);
  const double *in_scales = scales_[layer].data(), *out_scales = scales_[layer + 1].data();
  static_cast<void>(in_scales), static_cast<void>(out_scales);  // A CPU build does not use them.
  ONECU_CUDA_ONLY(for_each_cell(Device::kCuda, matrices, layout.elements(),
                                PackSplitElement{weight.data(), in_scales, out_scales,
                                                 packed.data(), static_cast<int>(weight.size(-2)),
                                                 static_cast<int>(weight.size(-1)), layout}));
  return packed;
}

Tensor SplitPointMlp::max_over(const PointBatch& batch,
                               const std::vector<LayerTransform>& folds) const {
  const Clouds& clouds = batch.clouds();
  HeadQueue steps(PointKernel::kFma, clouds.count());
  const Affine& last = plain_.layers_.back();
  const PointMlp::Pass plain = plain_.prepare_pass(plain_.packed_, clouds, folds, steps);
  PointMlp::Pass split{packed_, {}};
  for (const LayerTransform& fold : folds) {
    if (!fold.transforms.defined()) continue;
    split.folded[fold.layer] =
        pack(fold_transforms(plain_.layers_[fold.layer].weight, fold.transforms), fold.layer,
             packed_[fold.layer].layout);
  }

  const Tensor maxima = steps.lowest(last.out());
  int64_t made = 0;
  batch.for_each_piece(Device::kCuda, [&](const Clouds& piece, int64_t first, const Tiles* tiles) {
    const PointMlpArgs plain_args = plain.args_for(piece, first, maxima);
    PointMlpArgs args = split.args_for(piece, first, maxima);
    for (int i = 1; i < args.depth; ++i) args.layers[i].cloud_stride *= 2;  // High and low.
    const Tensor scaled = full({piece.count() * (args.width + 1)}, -INFINITY, Device::kCuda);
    args.maxima = scaled.data();
    const IndexTensor out_of_range({piece.count()}, Device::kCuda);
#if ONECU_WITH_CUDA
    TileBounds bounds{};
    bounds.inverse_norms = inverse_norms_.data();
    made += kSplitTier.run(args, tiles, bounds);
    cuda::unscale_maxima(args, scales_.back().data(), plain_args.maxima, out_of_range.data());
    cuda::point_mlp_max_fma_where(plain_args, out_of_range.data());
#else
    static_cast<void>(plain_args), static_cast<void>(tiles);
#endif
  });
  PruningCounter* const counter = PruningCounter::current();
  if (counter != nullptr) counter->add_pass(clouds.rows() * last.out(), made);
  return steps.finish(maxima, last.bias, plain_.last_activation_);
}

}  // namespace onecu
