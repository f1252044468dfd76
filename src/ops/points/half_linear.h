// A linear layer of any width on tensor cores, with fp16 operands and fp32 accumulators.
//
// A row's result does not depend on the other rows of its batch. A value that is not finite in fp16
// (an input beyond 65,504, an infinity or a NaN) makes its whole row of the result NaN, so no ReLU
// and no maximum can hide it.
#pragma once

#include <cstdint>

#include "backends/half_gemm_args.h"
#include "core/clouds.h"
#include "core/scalar.h"
#include "ops/affine.h"
#include "ops/points/point_kernel.h"

namespace onecu {

// [rows, width] in fp16, which is how activations pass from one HalfLinear to the next.
struct HalfMatrix {
  TensorOf<EightHalves> pieces;  // [rows, ceil(width / 8)]; a row is padded with zeros.
  int64_t width = 0;

  int64_t rows() const { return pieces.size(0); }
  Device device() const { return pieces.device(); }
};

// Rounds [rows, width] to the nearest fp16 values.
HalfMatrix to_half_matrix(const Tensor& x);
Tensor to_tensor(const HalfMatrix& x);

class HalfLinear {
 public:
  // Rounds and packs the weight once. kAuto takes the fastest kernel of the layer's device. kCpu
  // and kFma run the plain twin, which rounds the operands to fp16 and multiplies them in fp32.
  HalfLinear(const Affine& layer, Activation activation, PointKernel kernel);

  PointKernel kernel() const { return kernel_; }
  int64_t in() const { return in_; }
  int64_t out() const { return out_; }

  // activation(x weight' + bias), from [rows, in] to [rows, out] in fp32.
  Tensor forward(const HalfMatrix& x) const;
  Tensor forward(const Tensor& x) const { return forward(to_half_matrix(x)); }

  // The same, rounded to fp16. A result beyond 65,504 becomes infinite.
  HalfMatrix forward_half(const HalfMatrix& x) const;
  HalfMatrix forward_half(const Tensor& x) const { return forward_half(to_half_matrix(x)); }

  // raise_to_cloud_max(maxima, clouds.with_points(forward(x))) of ops/cloud_max.h, without storing
  // the activations. `maxima` is [clouds, out], and `clouds` only says which rows of x each owns.
  void raise_to_cloud_max(const Tensor& maxima, const HalfMatrix& x, const Clouds& clouds) const;
  void raise_to_cloud_max(const Tensor& maxima, const Clouds& x) const {
    raise_to_cloud_max(maxima, to_half_matrix(x.points()), x);
  }

 private:
  bool on_tensor_cores() const { return precision_of(kernel_) == Precision::kFp16; }
  void require_input(const HalfMatrix& x) const;
  HalfWeights packed_weights() const;
  void launch(const HalfMatrix& x, EightHalves* half_output, float* float_output) const;

  int64_t in_, out_;
  Activation activation_;
  PointKernel kernel_;
  Tensor bias_;                          // Padded with zeros to a multiple of 8.
  TensorOf<EightHalves> packed_weight_;  // For the tensor cores; see HalfWeights.
  Tensor rounded_weight_;                // For the plain twin.
};

}  // namespace onecu
