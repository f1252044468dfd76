#include "ops/points/head_queue.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/head/gemm_bf16x3.h"
#include "backends/for_each.h"
#include "backends/head_functors.h"
#include "core/newest_arch.h"
#include "ops/linear.h"
#include "ops/softmax.h"

namespace onecu {
namespace {

constexpr int64_t kSpareValuesPerCloud = 16384;  // The stock model takes 12,588.

// These two take four values at a time, since a thread for each would take twice as long.
struct alignas(16) FourLowest {
  float values[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
};

struct FillLowest {
  FourLowest* to;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { to[i] = FourLowest(); }
};

struct FinishFourClouds {
  float* maxima;
  const float* bias;
  int64_t clouds, width;
  Activation activation;

  ONECU_HOST_DEVICE void operator()(int64_t four, int64_t channel) const {
    float* first = maxima + 4 * four * width + channel;
    const int64_t count = clouds - 4 * four;
    float values[4];
    for (int i = 0; i < 4; ++i) values[i] = i < count ? first[i * width] : 0;
    for (int i = 0; i < 4 && i < count; ++i) {
      first[i * width] = finished_maximum(values[i], bias[channel], activation);
    }
  }
};

}  // namespace

bool HeadLayer::runs_on_tensor_cores(int64_t in, PointKernel kernel) {
  return has_mma(kernel) && cuda::Bf16x3Layer::takes_inputs(in);
}

HeadLayer::HeadLayer(Affine layer, PointKernel kernel) : affine(std::move(layer)) {
  if (!runs_on_tensor_cores(affine.in(), kernel)) return;
  split_weight =
      PackedTensor({cuda::Bf16x3Layer::weight_bytes(affine.out(), affine.in())}, Device::kCuda);
  ONECU_SM80_ONLY(cuda::pack_bf16x3_weight(affine.weight.data(), static_cast<int>(affine.out()),
                                           static_cast<int>(affine.in()), split_weight.data()));
}

HeadQueue::HeadQueue(PointKernel kernel, int64_t clouds) : kernel_(kernel), clouds_(clouds) {
#if ONECU_NEWEST_ARCH >= 80
  chained_ = has_mma(kernel) && clouds > 0 && clouds <= cuda::HeadChain::kMaxClouds;
  chain_.clouds = static_cast<int>(clouds);
#endif
}

Tensor HeadQueue::lowest(int64_t width) {
  const Device device = kernel_ == PointKernel::kCpu ? Device::kCpu : Device::kCuda;
  const int64_t taken = round_up(clouds_ * width, 4);
  if (!spare_.defined() || spare_.elements() < taken) {
    spare_ = Tensor({std::max(taken, chained_ ? clouds_ * kSpareValuesPerCloud : 0)}, device);
    for_each(device, spare_.elements() / 4,
             FillLowest{reinterpret_cast<FourLowest*>(spare_.data())});
    fill_was_last_launch_ = true;
  }
  Tensor front = spare_.slice(0, clouds_ * width).reshape({clouds_, width});
  spare_ = chained_ ? spare_.slice(taken, spare_.elements() - taken) : Tensor();
  return front;
}

Tensor HeadQueue::finish(const Tensor& maxima, const Tensor& bias, Activation activation) {
  const int64_t width = maxima.size(1);
#if ONECU_NEWEST_ARCH >= 80
  if (defers(width)) {
    Tensor pooled = lowest(width);
    cuda::ChainStep::Input& x = defer(cuda::ChainStep::kFinish, maxima, pooled.data()).x;
    x.bias = bias.data(), x.activation = activation;
    return pooled;
  }
#endif
  for_each_cell(maxima.device(), ceil_div(clouds_, 4), width,
                FinishFourClouds{maxima.data(), bias.data(), clouds_, width, activation});
  return maxima;
}

Tensor HeadQueue::linear(const Tensor& x, const HeadLayer& layer, Activation activation) {
  const Affine& affine = layer.affine;
#if ONECU_NEWEST_ARCH >= 80
  if (layer.split_weight.defined() && clouds_ != 0) {
    affine.require_input("linear", x.size(1), x.device());
    const cuda::Bf16x3Layer split{layer.split_weight.data(), affine.bias.data(),
                                  static_cast<int>(affine.out()), static_cast<int>(affine.in()),
                                  activation};
    Tensor y = chained_ ? lowest(split.out) : Tensor({clouds_, split.out}, x.device());
    if (chained_) {
      defer(cuda::ChainStep::kLinear, x, y.data()).linear = split;
    } else {
      ONECU_CUDA_ONLY(cuda::gemm_bf16x3(x.data(), chain_.clouds, split, y.data()));
    }
    return y;
  }
#endif
  run();
  return onecu::linear(x, affine, activation);
}

PackedTensor HeadQueue::fold(const Tensor& weight, const Tensor& transforms,
                             const PackLayout& layout) {
#if ONECU_NEWEST_ARCH >= 80
  const FoldKind kind = fold_kind(weight, transforms, layout);
  if (chained_ && kind != FoldKind::kOther) {
    PackedTensor packed = packed_space(clouds_, layout, weight.device());
    cuda::ChainStep& step = defer(
        kind == FoldKind::kTransform3x3 ? cuda::ChainStep::kTransform3x3 : cuda::ChainStep::kFold,
        transforms, packed.data());
    step.weight = weight.data(), step.layout = layout;
    step.out = static_cast<int>(weight.size(0)), step.in = static_cast<int>(weight.size(1));
    return packed;
  }
#endif
  run();
  return pack_folded(weight, transforms, layout);
}

void HeadQueue::log_softmax(const Tensor& scores, const Tensor& logp) {
  require(logp.shape() == scores.shape(), "softmax: ", scores.shape(), " does not fit ",
          logp.shape());
#if ONECU_NEWEST_ARCH >= 80
  if (defers(scores.size(1))) {
    defer(cuda::ChainStep::kLogSoftmax, scores, logp.data());
    return;
  }
#endif
  run();
  logp.copy_from_async(softmax(scores, SoftmaxOutput::kLog));
}

void HeadQueue::run() {
#if ONECU_NEWEST_ARCH >= 80
  if (chain_.count == 0) return;
  const Tensor ticket_counter = lowest(1);
  ONECU_CUDA_ONLY(cuda::run_head_chain(chain_, ticket_counter.data(), !fill_was_last_launch_));
  note_launch();
  chain_.count = 0;
#endif
}

#if ONECU_NEWEST_ARCH >= 80
cuda::ChainStep& HeadQueue::defer(cuda::ChainStep::Kind kind, const Tensor& x, void* y) {
  if (chain_.count == cuda::HeadChain::kMaxSteps) run();
  cuda::ChainStep::Input input{
      x.data(), static_cast<int>(x.elements() / clouds_), nullptr, {}, false};
  for (int i = 0; i < chain_.count; ++i) {
    const cuda::ChainStep& earlier = chain_.steps[i];
    if (earlier.y != x.data()) continue;
    input.awaited = true;
    // Finishing the maxima again is quicker than waiting for them.
    if (earlier.kind == cuda::ChainStep::kFinish) input = earlier.x;
  }
  inputs_[chain_.count] = x;
  cuda::ChainStep& step = chain_.steps[chain_.count++];
  step = {};
  step.kind = kind, step.x = input, step.y = y;
  return step;
}
#endif

}  // namespace onecu
