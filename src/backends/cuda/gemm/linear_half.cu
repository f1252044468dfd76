// DenseLoader on the shared mainloops, with either of two epilogues.
#include "backends/cuda/gemm/linear_half.h"
#include "backends/cuda/gemm/mainloop_mma.cuh"
#include "backends/cuda/gemm/mainloop_wgmma.cuh"
#include "backends/cuda/gemm/mainloop_wmma.cuh"
#include "backends/cuda/gemm/segment_max_epilogue.cuh"

namespace onecu {
namespace cuda {
namespace linear_half {

// A pooled layer is nearly always wide, so the maximum has no kernel with the narrow tile.
template <class Wide, class Narrow>
struct Tier {
  static void store(const DenseLoader& x, const HalfWeights& weights,
                    const BiasActivationEpilogue& epilogue) {
    if (weights.columns <= Narrow::Shape::kColumns) {
      launch_half_gemm<Narrow>("linear_half", x, weights, epilogue);
    } else {
      launch_half_gemm<Wide>("linear_half", x, weights, epilogue);
    }
  }

  static void segment_max(const DenseLoader& x, const HalfWeights& weights,
                          const SegmentMaxEpilogue& epilogue) {
    launch_half_gemm<Wide>("linear_half_max", x, weights, epilogue);
  }

  static LinearHalfKernels kernels() { return {store, segment_max}; }
};

}  // namespace linear_half

LinearHalfKernels linear_half_wgmma() {
  return linear_half::Tier<WgmmaMainloop<128, 128, 3>, WgmmaMainloop<128, 64, 3>>::kernels();
}

LinearHalfKernels linear_half_mma() {
  return linear_half::Tier<MmaMainloop<128>, MmaMainloop<64>>::kernels();
}

LinearHalfKernels linear_half_wmma() {
  return linear_half::Tier<WmmaMainloop<128>, WmmaMainloop<64>>::kernels();
}

}  // namespace cuda
}  // namespace onecu
