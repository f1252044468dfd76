#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "backends/gemm_args.h"
#include "core/clouds.h"

namespace onecu {
namespace cuda {

struct HalfTerm {
  HalfRows x;
  MatrixView<const float> weight;  // at(cloud, out, in)
  const float* centre;             // [in]; may be null.
};

// result = activation(bias + addend + the sum over terms of weight (x - centre)), and zero wherever
// `gate` is not positive. A null bias, addend.data or gate.data is left out.
struct PointLinearArgs {
  Segments segments;
  HalfTerm terms[2];
  int term_count;
  const float* bias;
  Activation activation;
  HalfRows addend;
  HalfRows gate;
  HalfRows result;
  // With an addend, the result gets the lesser of its own scale and the addend's, written here.
  float* merged_scale;
};

// Whether a block has the shared memory for terms of these strides in all, and this result.
bool point_linear_fits(int total_stride, int result_stride);

// For sm_70 and up.
void point_linear_wmma(const PointLinearArgs& args);

}  // namespace cuda
}  // namespace onecu
