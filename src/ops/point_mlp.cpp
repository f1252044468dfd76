#include "ops/point_mlp.h"

#include <utility>

#include "backends/cpu/point_mlp_max.h"
#include "backends/cuda/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp_max_wmma.h"
#include "backends/for_each.h"
#include "ops/fill.h"
#include "ops/transform.h"

namespace onecu {
namespace {

// These two keep a launch's row and tile numbers within an int.
constexpr int64_t kMaxLaunchRows = int64_t{1} << 28;
constexpr int64_t kMaxLaunchClouds = int64_t{1} << 20;
constexpr int64_t kMaxUploadValues = int64_t{16} << 20;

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
  for (const Affine& layer : layers_) {
    const PackLayout layout = pack_layout(kernel_, widths, static_cast<int>(packed_.size()));
    packed_.push_back({layout, pack_weight(layer.weight, layout), pack_bias(layer.bias, layout)});
  }
}

Tensor PointMlp::max_over(const Clouds& clouds, std::initializer_list<LayerTransform> folds) const {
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
    folded[fold.layer] = pack_weight(fold_transforms(layers_[fold.layer].weight, fold.transforms),
                                     packed_[fold.layer].layout);
  }

  Tensor maxima = full({clouds.count(), last.out()}, -INFINITY, device);
  const int64_t max_rows =
      clouds.device() == device ? kMaxLaunchRows : kMaxUploadValues / clouds.channels();
  for_each_piece(clouds, device, max_rows, [&](const Clouds& piece, int64_t first_cloud) {
    PointMlpArgs args{piece.points().data(),
                      static_cast<int>(piece.channels()),
                      piece.segments(),
                      {},
                      depth,
                      maxima.slice(first_cloud, piece.count()).data(),
                      static_cast<int>(last.out())};
    for (int i = 0; i < depth; ++i) {
      const Packed& layer = packed_[i];
      args.layers[i] = {layer.weight.data(), layer.bias.data(), layer.layout.in, layer.layout.out,
                        0};
      if (!folded[i].defined()) continue;
      args.layers[i].weight = folded[i].data() + first_cloud * layer.weight.bytes();
      args.layers[i].cloud_stride = layer.layout.elements();
    }
    launch(args);
  });
  for_each(device, maxima.elements(),
           FinishMaximum{maxima.data(), last.bias.data(), last.out(), last_activation_});
  return maxima;
}

void PointMlp::launch(const PointMlpArgs& args) const {
  if (kernel_ == PointKernel::kCpu) cpu::point_mlp_max(args);
  if (kernel_ == PointKernel::kFma) ONECU_CUDA_ONLY(cuda::point_mlp_max_fma(args));
  if (kernel_ == PointKernel::kWmma) ONECU_CUDA_ONLY(cuda::point_mlp_max_wmma(args));
  if (kernel_ == PointKernel::kWgmma) ONECU_CUDA_ONLY(cuda::point_mlp_max_wgmma(args));
}

}  // namespace onecu
