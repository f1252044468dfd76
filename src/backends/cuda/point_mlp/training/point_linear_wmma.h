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
  HalfRows addend;  // It alone may be sparse.
  HalfRows gate;
  HalfRows result;
  // With an addend, the result gets the lesser of its own scale and the addend's, written here.
  float* merged_scale;
};

// The kernel's shared memory. A plan asks about it, even in a build without CUDA.
namespace point_linear {

constexpr int kMostWarps = 16;
constexpr int kFewestWarps = 2;
constexpr int kStripRows = 16;
constexpr int kPatchColumns = 64;  // Of accumulators.
constexpr int kPatchStride = kPatchColumns + 4;
constexpr int kVectorEntries = 3 * kMaxHalfWidth;

// Shared memory holds the bias, the centres, the weights [out][all terms' columns + 8], and then
// the patches.
ONECU_HOST_DEVICE inline int fixed_bytes(int total_stride, int result_stride) {
  return kVectorEntries * sizeof(float) + result_stride * (total_stride + 8) * sizeof(uint16_t);
}

// A patch holds a strip of all terms side by side, and afterwards some of its accumulators.
ONECU_HOST_DEVICE inline int patch_bytes(int total_stride) {
  const int for_terms = (total_stride + 8) * sizeof(uint16_t);
  const int for_results = kPatchStride * sizeof(float);
  return kStripRows * (for_terms > for_results ? for_terms : for_results);
}

inline int warps_that_fit(int total_stride, int result_stride, const GpuInfo& gpu) {
  const int spare =
      static_cast<int>(gpu.shared_bytes_per_block) - fixed_bytes(total_stride, result_stride);
  const int warps = spare / patch_bytes(total_stride);
  return warps < kMostWarps ? warps : kMostWarps;
}

}  // namespace point_linear

// For sm_70 and up.
void point_linear_wmma(const PointLinearArgs& args);

}  // namespace cuda
}  // namespace onecu
