#include "ops/point_mlp.h"

#include <utility>

#include "backends/cpu/point_mlp_max.h"
#include "backends/cuda/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp_max_skipping.h"
#include "backends/cuda/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp_max_wmma.h"
#include "backends/for_each.h"
#include "ops/fill.h"

namespace onecu {
namespace {

constexpr int64_t kMaxLaunchClouds = int64_t{1} << 20;  // Tile numbers then fit an int.
// With fewer, the wgmma kernel spends its time loading weights into a few SMs.
constexpr int64_t kLeastWgmmaRows = 2048;

// Both steps preserve order, so they give the same result after the max as before it.
struct FinishMaximum {
  float* maxima;
  const float* bias;
  int64_t width;
  Activation activation;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    maxima[i] = is_finite(maxima[i]) ? activate(activation, maxima[i] + bias[i % width]) : NAN;
  }
};

void launch_dense(PointKernel kernel, const PointMlpArgs& args) {
  if (kernel == PointKernel::kCpu) cpu::point_mlp_max(args);
  if (kernel == PointKernel::kFma) ONECU_CUDA_ONLY(cuda::point_mlp_max_fma(args));
  if (kernel == PointKernel::kWmma) ONECU_CUDA_ONLY(cuda::point_mlp_max_wmma(args));
  if (kernel == PointKernel::kMma) ONECU_CUDA_ONLY(cuda::point_mlp_max_mma(args));
  if (kernel == PointKernel::kWgmma) ONECU_CUDA_ONLY(cuda::point_mlp_max_wgmma(args));
}

}  // namespace

PointMlpWidths widths_of(const std::vector<Affine>& layers) {
  require(layers.size() >= 2 && layers.size() <= kMaxPointLayers, "point_mlp: has ", layers.size(),
          " layers, needs 2 to ", kMaxPointLayers);
  PointMlpWidths widths{layers[0].in()};
  for (const Affine& layer : layers) {
    layer.require_input("point_mlp", widths.back(), layers[0].weight.device());
    widths.push_back(layer.out());
  }
  return widths;
}

PointMlp::PointMlp(std::vector<Affine> layers, Activation last_activation, PointKernel kernel,
                   Precision precision)
    : layers_(std::move(layers)), last_activation_(last_activation) {
  const PointMlpWidths widths = widths_of(layers_);
  kernel_ = choose_kernel(kernel, layers_[0].weight.device(), precision, {widths});
  packed_ = pack_for(kernel_);
  if (!has_mma(kernel_)) return;
  packed_for_mma_ = kernel_ == PointKernel::kMma ? packed_ : pack_for(PointKernel::kMma);
  const Packed& last = packed_for_mma_.back();
  inverse_norms_ = Tensor({last.layout.out}, Device::kCuda);
  ONECU_CUDA_ONLY(
      cuda::invert_row_norms(last.weight.data(), last.layout.out, inverse_norms_.data()));
}

std::vector<PointMlp::Packed> PointMlp::pack_for(PointKernel kernel) const {
  const PointMlpWidths widths = widths_of(layers_);
  std::vector<Packed> packed;
  for (const Affine& layer : layers_) {
    const PackLayout layout = pack_layout(kernel, widths, static_cast<int>(packed.size()));
    packed.push_back({layout, pack_weight(layer.weight, layout), pack_bias(layer.bias, layout)});
  }
  return packed;
}

Tensor PointMlp::max_over(const PointBatch& batch,
                          std::initializer_list<LayerTransform> folds) const {
  const Clouds& clouds = batch.clouds();
  require(!batch.sorted() || has_mma(kernel_), "point_mlp: the ", to_string(kernel_),
          " kernel cannot skip");
  const bool by_mma = has_mma(kernel_) && (batch.sorted() || clouds.rows() < kLeastWgmmaRows);
  const PointKernel kernel = by_mma ? PointKernel::kMma : kernel_;
  const std::vector<Packed>& packed = by_mma ? packed_for_mma_ : packed_;
  const Affine& last = layers_.back();
  const Device device = last.weight.device();
  layers_[0].require_input("point_mlp", clouds.channels(), device);
  require(clouds.count() <= kMaxLaunchClouds, "point_mlp: a batch holds at most ", kMaxLaunchClouds,
          " clouds");
  const int depth = static_cast<int>(layers_.size());

  PackedTensor folded[kMaxPointLayers];
  for (const LayerTransform& fold : folds) {
    if (!fold.transforms.defined()) continue;
    require(fold.layer >= 0 && fold.layer < depth - 1 && fold.transforms.size(0) == clouds.count(),
            "point_mlp: transforms ", fold.transforms.shape(), " do not suit layer ", fold.layer);
    folded[fold.layer] =
        pack_folded(layers_[fold.layer].weight, fold.transforms, packed[fold.layer].layout);
  }

  Tensor maxima = full({clouds.count(), last.out()}, -INFINITY, device);
  batch.for_each_piece(device, [&](const Clouds& piece, int64_t first_cloud, const Tiles* tiles) {
    PointMlpArgs args{piece.points().data(),
                      static_cast<int>(piece.channels()),
                      piece.segments(),
                      {},
                      depth,
                      maxima.slice(first_cloud, piece.count()).data(),
                      static_cast<int>(last.out())};
    for (int i = 0; i < depth; ++i) {
      const Packed& layer = packed[i];
      args.layers[i] = {layer.weight.data(), layer.bias.data(), layer.layout.in, layer.layout.out,
                        0};
      if (!folded[i].defined()) continue;
      args.layers[i].weight = folded[i].data() + first_cloud * layer.weight.bytes();
      args.layers[i].cloud_stride = layer.layout.elements();
    }
    if (tiles == nullptr) return launch_dense(kernel, args);
    ONECU_CUDA_ONLY(cuda::point_mlp_max_skipping(args, *tiles, inverse_norms_.data()));
  });
  for_each(device, maxima.elements(),
           FinishMaximum{maxima.data(), last.bias.data(), last.out(), last_activation_});
  return maxima;
}

}  // namespace onecu
