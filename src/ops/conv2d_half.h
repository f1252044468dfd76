// Convolution on tensor cores: fp16 operands and fp32 accumulators, with bias, BatchNorm and ReLU
// in the epilogue. Operands beyond 65,504 become infinite.
#pragma once

#include <vector>

#include "backends/half_conv_args.h"
#include "ops/batch_norm.h"
#include "ops/images/half_images.h"
#include "ops/images/window.h"

namespace onecu {

// kPlain needs no tensor cores, and is slow. It defines the others' result.
enum class HalfConvKernel { kAuto, kWgmma, kWmma, kPlain };

const char* to_string(HalfConvKernel kernel);

// Fastest first.
std::vector<HalfConvKernel> available_half_conv_kernels(Device device);

// What is applied to the accumulators. Whatever is undefined is left out.
struct HalfConvEpilogue {
  Tensor bias;  // [filters]
  BatchNormParameters norm;
  Activation activation = Activation::kNone;
};
using HalfConvEnding = HalfConvEpilogue;  // Its name in the first release.

// Filters that have been rounded and laid out once, for any number of batches.
class HalfConv2d {
 public:
  // `weight` is [filters, channels, height, width]. Inputs will come in `layout`.
  HalfConv2d(const Tensor& weight, const Sliding& sliding, const HalfConvEpilogue& epilogue,
             HalfLayout layout = HalfLayout::kPixels,
             HalfConvKernel kernel = HalfConvKernel::kAuto);

  // The layout that leaves the least padding to multiply.
  static HalfLayout best_layout(int64_t channels, const Sliding& sliding);

  // The result is in HalfLayout::kPixels.
  HalfImages forward(const HalfImages& x) const;
  // [images, filters, height, width], never rounded to fp16.
  Tensor forward_planar(const HalfImages& x) const;

 private:
  Shape output_shape(const HalfImages& x) const;
  void run(const HalfImages& x, const Shape& out, EightHalves* output, float* planar_output) const;

  Shape filter_shape_;
  Sliding sliding_;
  Activation activation_;
  HalfLayout layout_;
  HalfConvKernel kernel_;
  TensorOf<EightHalves> weights_;
  Tensor scale_and_shift_;
};

// All of that in one call, from and to [images, channels, height, width].
Tensor conv2d_half(const Tensor& x, const Tensor& weight, const Sliding& sliding,
                   const HalfConvEpilogue& epilogue = {},
                   HalfConvKernel kernel = HalfConvKernel::kAuto);

}  // namespace onecu
