#include <cuda_fp16.h>

#include <algorithm>

#include "backends/cuda/point_mlp/training/point_argmax.h"
#include "backends/cuda/point_mlp/training/point_argmax_wgmma.h"
#include "backends/cuda/point_mlp/training/point_argmax_wmma.h"
#include "backends/cuda/point_mlp/training/pruned_argmax_wgmma.h"
#include "backends/for_each.h"
#include "backends/point_mlp_args.h"
#include "core/newest_arch.h"

namespace onecu {
namespace cuda {
namespace {

// Three small jobs share one launch.
struct PrepareArgmax {
  PointArgmaxArgs args;
  PackLayout layout;
  const float* weight;
  int32_t* owners;

  __host__ __device__ int64_t keys() const { return int64_t{args.segments.count} * args.width; }

  __device__ void operator()(int64_t i) const {
    if (i < keys()) args.keys[i] = 0;
    if (i < args.segments.rows) owners[i] = -1;
    if (i >= layout.elements()) return;
    const int row = static_cast<int>(i) / kMaxHalfWidth, column = i % kMaxHalfWidth;
    const bool inside = row < args.width && column < args.x.width;
    args.weight[layout.index(row, column)] =
        __half_as_ushort(__float2half_rn(inside ? weight[row * args.x.width + column] : 0.0F));
  }
};

}  // namespace

void point_argmax(const PointArgmaxArgs& args, const float* weight, int32_t* owners,
                  const Tiles* tiles, unsigned long long* products_made) {
  const int padded = static_cast<int>(round_up(args.width, kArgmaxWidthStep));
  const PrepareArgmax prepare{
      args, {PackOrder::kBlocks16, kMaxHalfWidth, padded, 0}, weight, owners};
  for_each(std::max<int64_t>({prepare.keys(), args.segments.rows, prepare.layout.elements()}),
           prepare);
  if (!gpu_info().code_has_wgmma) return point_argmax_wmma(args);
#if ONECU_NEWEST_ARCH >= 90
  if (tiles != nullptr) pruned_argmax_wgmma(args, *tiles, products_made);
  point_argmax_wgmma(args, tiles != nullptr ? &tiles->state->gave_up : nullptr);
#endif
}

}  // namespace cuda
}  // namespace onecu
