#include "backends/cuda/point_mlp/training/point_argmax.h"
#include "backends/cuda/point_mlp/training/point_argmax_wgmma.h"
#include "backends/cuda/point_mlp/training/point_argmax_wmma.h"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace {

// This is a kernel because a memset would interrupt PDL.
struct ClearKey {
  uint64_t* keys;

  __device__ void operator()(int64_t i) const { keys[i] = 0; }
};

}  // namespace

void point_argmax(const PointArgmaxArgs& args) {
  for_each(int64_t{args.segments.count} * args.width, ClearKey{args.keys});
  gpu_info().code_has_wgmma ? point_argmax_wgmma(args) : point_argmax_wmma(args);
}

}  // namespace cuda
}  // namespace onecu
