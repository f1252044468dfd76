#include "ops/training/point_matrix.h"

#include "backends/cuda/point_mlp/training/point_linear_wmma.h"
#include "core/cuda_check.h"

namespace onecu {
namespace {

int half_stride(int64_t width) { return width <= 16 ? 16 : (width <= 64 ? 64 : 128); }

}  // namespace

PointMatrix PointMatrix::of(const Clouds& batch, Precision precision, bool after_relu) {
  PointMatrix points;
  points.batch = batch;
  points.width = batch.channels();
  points.after_relu = after_relu;
  if (precision == Precision::kFp32) {
    points.exact = batch.points();
    return points;
  }
  require(batch.device() == Device::kCuda && runs_in_half(gpu_info(), points.width, 1),
          "fp16 training needs tensor cores, and at most ", cuda::kMaxHalfWidth, " channels");
  points.halves = TensorOf<uint16_t>({batch.rows(), half_stride(points.width)}, batch.device());
  points.split = !after_relu && points.width <= cuda::kMaxSplitWidth;
  ONECU_CUDA_ONLY(
      cuda::round_to_half_rows(batch.points().data(), batch.rows(), points.half_rows()));
  return points;
}

PointMatrix PointMatrix::alike(int64_t new_width) const {
  PointMatrix result;
  result.batch = batch;
  result.width = new_width;
  if (is_half()) {
    require(new_width <= cuda::kMaxHalfWidth, "fp16 training cannot hold ", new_width, " channels");
    result.halves = TensorOf<uint16_t>({rows(), half_stride(new_width)}, device());
  } else {
    result.exact = Tensor({rows(), new_width}, device());
  }
  return result;
}

cuda::HalfRows PointMatrix::half_rows() const {
  return {halves.data(), static_cast<int>(width), half_stride(width),  split,
          scale.data(),  owners.data(),           written_from_the_end};
}

Tensor PointMatrix::values() const {
  if (!is_half()) return exact;
  Tensor result({rows(), width}, device());
  ONECU_CUDA_ONLY(cuda::widen_half_rows(half_rows(), rows(), result.data()));
  return result;
}

bool runs_in_half(const GpuInfo& gpu, int64_t in, int64_t out) {
  if (gpu.code_capability < 70 || in > cuda::kMaxHalfWidth || out > cuda::kMaxHalfWidth)
    return false;
  // The backward pass is the larger: it reads the gradient and the input.
  return cuda::point_linear::warps_that_fit(half_stride(in) + half_stride(out), half_stride(in),
                                            gpu) >= cuda::point_linear::kFewestWarps;
}

}  // namespace onecu
