#include "ops/point_mlp.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cpu/point_mlp_max.h"
#include "backends/cpu/point_mlp_max_pruned.h"
#include "backends/cuda/point_mlp/dense/point_mlp_argmax_mma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wmma.h"
#include "backends/cuda/point_mlp/pruned/bound_tiles_mma.h"
#include "backends/cuda/point_mlp/pruned/bound_tiles_wmma.h"
#include "backends/cuda/point_mlp/pruned/finish_tiles_mma.h"
#include "backends/cuda/point_mlp/pruned/finish_tiles_wmma.h"
#include "backends/cuda/point_mlp/pruned/wgmma/finish_tiles_wgmma.h"
#include "backends/for_each.h"
#include "core/cuda_check.h"
#include "core/newest_arch.h"
#include "ops/points/pruning_counter.h"

namespace onecu {
namespace {

constexpr int64_t kMaxLaunchClouds = int64_t{1} << 20;  // Tile numbers then fit an int.
// Up to here, the wgmma kernel spends its time loading weights into a few SMs.
constexpr int64_t kMostMmaRows = 2048;

const PointTier kPointTiers[] = {
#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 90
    {PointKernel::kWgmma, cuda::point_mlp_max_wgmma, nullptr, cuda::prune_tiles_wgmma},
#endif
#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 80
    {PointKernel::kMma, cuda::point_mlp_max_mma, cuda::bound_tiles_mma, cuda::finish_tiles_mma},
#endif
#if ONECU_WITH_CUDA
    {PointKernel::kWmma, cuda::point_mlp_max_wmma, cuda::bound_tiles_wmma, cuda::finish_tiles_wmma},
    {PointKernel::kFma, cuda::point_mlp_max_fma, nullptr, nullptr},
#endif
    {PointKernel::kCpu, cpu::point_mlp_max, nullptr, nullptr},
};

const PointTier& point_tier_of(PointKernel kernel) {
  return *std::find_if(std::begin(kPointTiers), std::end(kPointTiers),
                       [&](const PointTier& tier) { return tier.kernel == kernel; });
}

// See backends/tile_bounds.h. It provides the memory of `bounds` itself.
void launch_pruned(const PointTier& tier, const PointMlpArgs& args, const Tiles& tiles,
                   TileBounds bounds) {
  PointMlpArgs on_samples = args;
  on_samples.points = tiles.samples;
  on_samples.segments = {tiles.sample_offsets, 0, Tiles::sample_rows(args.segments),
                         args.segments.count};
  on_samples.condition = &tiles.state->gave_up;
  tier.dense(on_samples);

  const size_t count = tiles.capacity;
  bounds.slack_stride = args.layers[args.depth - 1].out;
  const Buffer scratch(count * (sizeof(TileModel) + bounds.slack_stride * sizeof(uint16_t)),
                       Memory::kCuda);
  bounds.models = static_cast<TileModel*>(scratch.data());
  bounds.slacks = reinterpret_cast<uint16_t*>(bounds.models + count);
  tier.bound_tiles(args, tiles, bounds);
  tier.finish_tiles(args, tiles, bounds);
}

struct ClearWinner {
  unsigned* winners;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { winners[i] = ~0U; }
};

// Replaces each maximum by its winner.
struct FinishWinner {
  float* maxima;
  const unsigned* winners;
  const float* bias;
  int64_t width;
  Activation activation;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    // Where the ReLU gives zero, it does so at every point.
    const bool all_tie = activation == Activation::kRelu && maxima[i] + bias[i % width] <= 0;
    maxima[i] = is_finite(maxima[i]) && winners[i] != ~0U
                    ? static_cast<float>(all_tie ? 0 : winners[i])
                    : NAN;
  }
};

}  // namespace

int64_t PointTier::run(const PointMlpArgs& args, const Tiles* tiles, TileBounds bounds) const {
  if (tiles == nullptr) {
    dense(args);
    return args.segments.rows * args.width;
  }
  PruningCounter* const counter = PruningCounter::current();
  if (counter != nullptr) bounds.products_made = counter->device_count();
  const bool samples = bound_tiles != nullptr;
  samples ? launch_pruned(*this, args, *tiles, bounds) : finish_tiles(args, *tiles, bounds);
  PointMlpArgs fallback = args;
  fallback.condition = &tiles->state->gave_up;
  fallback.expected = 1;
  dense(fallback);
  return samples ? Tiles::sample_rows(args.segments) * args.width : 0;
}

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
  if (kernel_ == PointKernel::kWgmma) packed_for_mma_ = pack_for(PointKernel::kMma);
  if (can_prune(kernel_))
    inverse_norms_ = inverse_row_norms(packed_.back().weight, packed_.back().layout);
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

Tensor PointMlp::max_over(const PointBatch& batch, const std::vector<LayerTransform>& folds) const {
  HeadQueue steps(kernel_, batch.clouds().count());
  Tensor maxima = max_over(batch, folds, steps);
  steps.run();
  return maxima;
}

Tensor PointMlp::max_over(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                          HeadQueue& steps) const {
  return steps.finish(find_maxima(batch, folds, steps), layers_.back().bias, last_activation_);
}

Tensor PointMlp::argmax_over(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                             HeadQueue& steps) const {
  require(has_mma(kernel_), "point_mlp: the ", to_string(kernel_), " kernel finds no argmax");
  const Clouds& clouds = batch.clouds();
  Tensor maxima = find_maxima(batch, folds, steps);
  const Pass pass =
      prepare_pass(packed_for_mma_.empty() ? packed_ : packed_for_mma_, clouds, folds, steps);
  const TensorOf<unsigned> winners(maxima.shape(), Device::kCuda);
  for_each(Device::kCuda, winners.elements(), ClearWinner{winners.data()});
  PointBatch(clouds).for_each_piece(Device::kCuda, [&](const Clouds& piece, int64_t first,
                                                       const Tiles*) {
    const PointMlpArgs args = pass.args_for(piece, first, maxima);
    static_cast<void>(args);  // It is unused in a build without that kernel.
    ONECU_SM80_ONLY(cuda::point_mlp_argmax_mma(args, winners.slice(first, piece.count()).data()));
  });
  for_each(Device::kCuda, maxima.elements(),
           FinishWinner{maxima.data(), winners.data(), layers_.back().bias.data(), maxima.size(1),
                        last_activation_});
  return maxima;
}

PointMlp::Pass PointMlp::prepare_pass(const std::vector<Packed>& packed, const Clouds& clouds,
                                      const std::vector<LayerTransform>& folds,
                                      HeadQueue& steps) const {
  layers_[0].require_input("point_mlp", clouds.channels(), layers_[0].weight.device());
  require(clouds.count() <= kMaxLaunchClouds, "point_mlp: a batch holds at most ", kMaxLaunchClouds,
          " clouds");
  Pass pass{packed, {}};
  const int depth = static_cast<int>(layers_.size());
  for (const LayerTransform& fold : folds) {
    if (!fold.transforms.defined()) continue;
    require(fold.layer >= 0 && fold.layer < depth - 1 && fold.transforms.size(0) == clouds.count(),
            "point_mlp: transforms ", fold.transforms.shape(), " do not suit layer ", fold.layer);
    pass.folded[fold.layer] =
        steps.fold(layers_[fold.layer].weight, fold.transforms, packed[fold.layer].layout);
  }
  steps.run();
  return pass;
}

PointMlpArgs PointMlp::Pass::args_for(const Clouds& piece, int64_t first_cloud,
                                      const Tensor& maxima) const {
  PointMlpArgs args{piece.points().data(),
                    static_cast<int>(piece.channels()),
                    piece.segments(),
                    {},
                    static_cast<int>(packed.size()),
                    maxima.slice(first_cloud, piece.count()).data(),
                    static_cast<int>(maxima.size(1))};
  for (int i = 0; i < args.depth; ++i) {
    const Packed& layer = packed[i];
    args.layers[i] = {layer.weight.data(), layer.bias.data(), layer.layout.in, layer.layout.out, 0};
    if (!folded[i].defined()) continue;
    args.layers[i].weight = folded[i].data() + first_cloud * layer.weight.bytes();
    args.layers[i].cloud_stride = layer.layout.elements();
  }
  return args;
}

Tensor PointMlp::find_maxima(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                             HeadQueue& steps) const {
  const Clouds& clouds = batch.clouds();
  require(!batch.sorted() || can_prune(kernel_), "point_mlp: the ", to_string(kernel_),
          " kernel cannot prune");
  const bool by_mma =
      kernel_ == PointKernel::kWgmma && !batch.sorted() && clouds.rows() <= kMostMmaRows;
  const PointTier& tier = point_tier_of(by_mma ? PointKernel::kMma : kernel_);
  const Device device = layers_.back().weight.device();

  const Pass pass = prepare_pass(by_mma ? packed_for_mma_ : packed_, clouds, folds, steps);
  Tensor maxima = steps.lowest(layers_.back().out());
  PruningCounter* const counter = PruningCounter::current();
  int64_t made = 0;  // The products that the host knows of.
  batch.for_each_piece(device, [&](const Clouds& piece, int64_t first_cloud, const Tiles* tiles) {
    const PointMlpArgs args = pass.args_for(piece, first_cloud, maxima);
    if (device == Device::kCpu && batch.ordered()) {
      made += cpu::point_mlp_max_pruned(args, inverse_norms_.data());
    } else {
      TileBounds bounds{};
      bounds.inverse_norms = inverse_norms_.data();
      bounds.ends_in_relu = last_activation_ == Activation::kRelu;
      if (!packed_for_mma_.empty()) bounds.last_in_lanes = packed_for_mma_.back().weight.data();
      made += tier.run(args, tiles, bounds);
    }
    steps.note_launch();
  });
  if (counter != nullptr) counter->add_pass(clouds.rows() * maxima.size(1), made);
  return maxima;
}

}  // namespace onecu
