// A row of values for each point of a training batch. The fused training ops take it in fp16, on
// tensor cores, or in fp32, on any back end; the fp32 form of each op is the twin that defines it.
#pragma once

#include <cstdint>

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/clouds.h"
#include "core/precision.h"

namespace onecu {

// Of two matrices a and b.
struct Moments {
  Tensor mean;        // Of a, [a's width].
  Tensor covariance;  // The mean of a' (b - b's mean), [a's width, b's width].
};

struct PointMatrix {
  // The batch's own values. In fp16, up to eight channels that are not a ReLU's result are kept as
  // two halves each, since coordinates are what rounding hurts most.
  static PointMatrix of(const Clouds& batch, Precision precision, bool after_relu = false);

  // For the same points in the same precision; the values are undefined.
  PointMatrix alike(int64_t new_width) const;

  bool is_half() const { return halves.defined(); }
  int64_t rows() const { return batch.rows(); }
  Device device() const { return batch.device(); }
  cuda::HalfRows half_rows() const;
  // [rows, width] in fp32, of a matrix that is neither split nor sparse.
  Tensor values() const;

  Clouds batch;
  int64_t width = 0;
  Tensor exact;               // [rows, width], or else:
  TensorOf<uint16_t> halves;  // See HalfRows for these five.
  bool split = false;
  Tensor scale;
  IndexTensor owners;
  bool written_from_the_end = false;
  bool after_relu = false;  // It is a ReLU's result, so its gradient is zero wherever it is.
  Moments moments;          // With itself, if the kernel that made it found them on the way.
};

// Whether the fp16 ops can run a pointwise layer from `in` to `out` channels on `gpu`.
bool runs_in_half(const GpuInfo& gpu, int64_t in, int64_t out);

}  // namespace onecu
