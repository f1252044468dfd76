// The fused op: a chain of pointwise layers, with a ReLU between them, and the maximum over each
// cloud. No activation of the last layer is ever stored. Its plain twin is linear, relu and
// raise_to_cloud_max.
#pragma once

#include <vector>

#include "backends/tile_bounds.h"
#include "core/clouds.h"
#include "core/newest_arch.h"
#include "core/scalar.h"
#include "ops/affine.h"
#include "ops/points/head_queue.h"
#include "ops/points/pack.h"
#include "ops/points/point_batch.h"
#include "ops/points/point_kernel.h"

namespace onecu {

// Each cloud's transform of one layer's input; see ops/transform.h. An undefined one is ignored.
struct LayerTransform {
  int layer;
  Tensor transforms;
};

// One tier's kernels. The last is null unless it prunes on the GPU.
struct PointTier {
  using Pruned = void (*)(const PointMlpArgs&, const Tiles&, const TileBounds&);

  // Prunes unless `tiles` is null. Returns the products of the last layer that the host knows of.
  int64_t run(const PointMlpArgs& args, const Tiles* tiles, TileBounds bounds) const;

  PointKernel kernel;
  void (*dense)(const PointMlpArgs&);
  Pruned bound_tiles, finish_tiles;  // Without the first, the second takes all the steps.
};

PointMlpWidths widths_of(const std::vector<Affine>& layers);

class PointMlp {
 public:
  // Packs the layers for the kernel that choose_kernel gives. `last_activation` is applied before
  // the max.
  PointMlp(std::vector<Affine> layers, Activation last_activation, PointKernel kernel,
           Precision precision);

  PointKernel kernel() const { return kernel_; }

  // [clouds, width]. Clouds on the host are uploaded in pieces. A row holds a NaN if its cloud is
  // empty, has a value that is not finite, or overflows the kernel's precision.
  Tensor max_over(const PointBatch& batch, const std::vector<LayerTransform>& folds = {}) const;
  // The same, among other steps: the transforms may come from `steps`, and the result does.
  Tensor max_over(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                  HeadQueue& steps) const;

  // For each maximum, the index in its cloud of the first point that gives it, as a float. A row
  // holds a NaN where max_over's would. It needs has_mma(kernel()).
  Tensor argmax_over(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                     HeadQueue& steps) const;

 private:
#if ONECU_NEWEST_ARCH >= 80
  friend class SplitPointMlp;
#endif
  struct Packed {
    PackLayout layout;
    PackedTensor weight;
    Tensor bias;
  };

  // The weights of one pass, with each cloud's transforms folded in.
  struct Pass {
    const std::vector<Packed>& packed;
    PackedTensor folded[kMaxPointLayers];

    PointMlpArgs args_for(const Clouds& piece, int64_t first_cloud, const Tensor& maxima) const;
  };

  std::vector<Packed> pack_for(PointKernel kernel) const;
  Pass prepare_pass(const std::vector<Packed>& packed, const Clouds& clouds,
                    const std::vector<LayerTransform>& folds, HeadQueue& steps) const;
  // Of the last layer without its bias.
  Tensor find_maxima(const PointBatch& batch, const std::vector<LayerTransform>& folds,
                     HeadQueue& steps) const;

  std::vector<Affine> layers_;
  Activation last_activation_;
  PointKernel kernel_;
  std::vector<Packed> packed_;
  // The wgmma tier leaves tiny batches to mma.sync, which gives the same bits.
  std::vector<Packed> packed_for_mma_;
  Tensor inverse_norms_;
};

}  // namespace onecu
