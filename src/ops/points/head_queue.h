// What the fused path does between its point passes: it finishes the maxima, runs a head, and folds
// the resulting transforms into the next pass's weights. A cloud's result is the same in any batch.
//
// For a few clouds on tensor cores, launches would take longer than the work. The steps are then
// deferred, and run as one kernel. So their results may go straight to further steps, but anything
// else must call run() first.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cuda/head/head_chain.h"
#include "core/newest_arch.h"
#include "ops/affine.h"
#include "ops/points/pack.h"
#include "ops/points/point_kernel.h"

namespace onecu {

struct HeadLayer {
  // With the wgmma and mma kernels it runs on tensor cores, where its shape allows.
  HeadLayer(Affine layer, PointKernel kernel);

  // Whether a layer of `in` inputs does so.
  static bool runs_on_tensor_cores(int64_t in, PointKernel kernel);

  Affine affine;
  PackedTensor split_weight;  // Defined in that case.
};

class HeadQueue {
 public:
  // `kernel` is the one that runs the point layers.
  HeadQueue(PointKernel kernel, int64_t clouds);

  // [clouds, width] of minus infinity.
  Tensor lowest(int64_t width);

  // activation(maxima + bias), or NaN where a maximum is not finite. It may overwrite `maxima`.
  Tensor finish(const Tensor& maxima, const Tensor& bias, Activation activation);
  Tensor linear(const Tensor& x, const HeadLayer& layer, Activation activation);
  // As pack_folded().
  PackedTensor fold(const Tensor& weight, const Tensor& transforms, const PackLayout& layout);
  // `logp` is on the scores' device, or in pinned memory.
  void log_softmax(const Tensor& scores, const Tensor& logp);

  void run();

  // Says that a kernel has been launched since the last lowest(). run() can then use PDL.
  void note_launch() { fill_was_last_launch_ = false; }

 private:
  PointKernel kernel_;
  int64_t clouds_;
  bool chained_ = false;
  Tensor spare_;  // Filled for lowest(), so that one launch serves a whole model.
  bool fill_was_last_launch_ = false;

#if ONECU_NEWEST_ARCH >= 80
  bool defers(int64_t width) const { return chained_ && width <= cuda::ChainStep::kMaxRowWidth; }
  cuda::ChainStep& defer(cuda::ChainStep::Kind kind, const Tensor& x, void* y);

  cuda::HeadChain chain_{};
  Tensor inputs_[cuda::HeadChain::kMaxSteps];  // Kept alive for the chain.
#endif
};

}  // namespace onecu
