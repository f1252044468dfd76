#include "ops/points/split_point_mlp.h"

#include <cmath>
#include <utility>

#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/split/finish_tiles_fp16x3.h"
#include "backends/cuda/point_mlp/split/point_mlp_max_fp16x3.h"
#include "backends/cuda/point_mlp/split/scale_operands.h"
#include "backends/cuda/point_mlp/split/unscale_maxima.h"
#include "core/cuda_check.h"
#include "ops/points/pruning_counter.h"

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

int exponent_for(double typical_size) {
  // A channel that is always zero gets a unit so small that the weights which read it vanish.
  constexpr int kExponentOfZero = -10000;
  if (typical_size == 0) return kExponentOfZero;
  if (!std::isfinite(typical_size)) return 0;
  return static_cast<int>(std::lround(std::log2(typical_size / cuda::kTypicalActivation)));
}

// See SplitPass::exponents.
std::vector<int32_t> exponents_of(const std::vector<Affine>& layers) {
  std::vector<int32_t> exponents;
  std::vector<double> sizes(layers[0].in(), 1);
  for (const Affine& layer : layers) {
    // The last bias follows the maximum, in fp32.
    const std::vector<float> bias =
        &layer == &layers.back() ? std::vector<float>(layer.out()) : layer.bias.to_vector();
    sizes = typical_outputs(layer.weight.to_vector(), bias, sizes);
    for (const double size : sizes) exponents.push_back(exponent_for(size));
    exponents.resize(round_up(exponents.size(), kWideWidth));
  }
  return exponents;
}

// Returns the products of the last layer that the host knows of.
int64_t run_split_pass(const cuda::SplitPass& pass, const Tiles* tiles, const TileBounds& bounds) {
#if ONECU_WITH_CUDA
  const PointTier tier{PointKernel::kMma, cuda::point_mlp_max_fp16x3, cuda::bound_tiles_fp16x3,
                       cuda::finish_tiles_fp16x3};
  cuda::scale_for_clouds(pass);
  const int64_t made = tier.run(pass.split, tiles, bounds);
  cuda::unscale_maxima(pass);
  cuda::point_mlp_max_fma_where(pass.plain, pass.out_of_range);
  return made;
#else
  static_cast<void>(pass), static_cast<void>(tiles), static_cast<void>(bounds);
  fail("this build has no GPU kernels");
#endif
}

}  // namespace

bool SplitPointMlp::runs(const PointMlpWidths& widths, const GpuInfo& gpu) {
  return gpu.code_capability >= 80 && kernel_runs(PointKernel::kMma, widths);
}

SplitPointMlp::SplitPointMlp(std::vector<Affine> layers, Activation last_activation)
    : plain_(std::move(layers), last_activation, PointKernel::kFma, Precision::kFp32) {
  const PointMlpWidths widths = widths_of(plain_.layers_);
  require(runs(widths, gpu_info()), "the fp16x3 kernel cannot run point layers of ",
          widths_text(widths), " channels on this card");
  const std::vector<int32_t> exponents = exponents_of(plain_.layers_);
  exponents_ =
      IndexTensor::from_vector(exponents, {static_cast<int64_t>(exponents.size())}, Device::kCuda);
  shared_.push_back({pack_layout(PointKernel::kMma, widths, 0), {}});
  for (int i = 1; i < static_cast<int>(plain_.packed_.size()); ++i) {
    const PackLayout layout = pack_layout(PointKernel::kMma, widths, i);
    shared_.push_back({layout, packed_space(2, layout, Device::kCuda)});
    ONECU_CUDA_ONLY(cuda::split_shared_weight(
        {plain_.packed_[i].weight.data(), nullptr, plain_.packed_[i].layout.in,
         plain_.packed_[i].layout.out, 0},
        {shared_[i].weight.data(), nullptr, layout.in, layout.out, 0}, exponents_.data(), i));
  }
  inverse_norms_ = inverse_row_norms(shared_.back().weight, shared_.back().layout);
}

int64_t SplitPointMlp::raise_maxima(const PointMlpArgs& plain, const Tiles* tiles) const {
  const int64_t clouds = plain.segments.count;
  const Tensor maxima({clouds, plain.width + 1}, Device::kCuda);
  const Tensor biases({plain.depth, clouds * kWideWidth}, Device::kCuda);
  const IndexTensor shifts({clouds}, Device::kCuda), out_of_range({clouds}, Device::kCuda);
  cuda::SplitPass pass{plain, plain, exponents_.data(), shifts.data(), out_of_range.data()};
  pass.split.maxima = maxima.data();
  PackedTensor of_clouds[kMaxPointLayers];
  for (int i = 0; i < plain.depth; ++i) {
    const PackLayout& layout = shared_[i].layout;
    const bool is_shared = i > 0 && plain.layers[i].cloud_stride == 0;
    const int64_t parts = layout.is_half() ? 2 : 1;
    if (!is_shared) of_clouds[i] = packed_space(clouds * parts, layout, Device::kCuda);
    pass.split.layers[i] = {(is_shared ? shared_[i].weight : of_clouds[i]).data(),
                            biases.data() + i * biases.size(1), layout.in, layout.out,
                            is_shared ? 0 : parts * layout.elements()};
  }
  TileBounds bounds{};
  bounds.inverse_norms = inverse_norms_.data();
  return run_split_pass(pass, tiles, bounds);
}

Tensor SplitPointMlp::max_over(const PointBatch& batch,
                               const std::vector<LayerTransform>& folds) const {
  const Clouds& clouds = batch.clouds();
  const Affine& last = plain_.layers_.back();
  HeadQueue steps(PointKernel::kFma, clouds.count());
  const PointMlp::Pass plain = plain_.prepare_pass(plain_.packed_, clouds, folds, steps);
  const Tensor maxima = steps.lowest(last.out());
  int64_t made = 0;
  batch.for_each_piece(Device::kCuda, [&](const Clouds& piece, int64_t first, const Tiles* tiles) {
    made += raise_maxima(plain.args_for(piece, first, maxima), tiles);
  });
  PruningCounter* const counter = PruningCounter::current();
  if (counter != nullptr) counter->add_pass(clouds.rows() * last.out(), made);
  return steps.finish(maxima, last.bias, plain_.last_activation_);
}

}  // namespace onecu
