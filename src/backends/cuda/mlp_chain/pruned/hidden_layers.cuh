// A chain's layers before the last, for the two kernels that prune it. They must give the dense
// kernel's bits, so they use its mainloop and its epilogues.
#pragma once

#include <algorithm>

#include "backends/chain_bounds.h"
#include "backends/cuda/mlp_chain/layer_runner.cuh"

namespace onecu {
namespace cuda {
namespace mlp_chain {

// Of one warp. It has room for the input of any layer, and for the whole chunks that give it.
template <class B>
int pruned_stash_bytes(const ChainArgs& args) {
  int chunks = 0;
  for (int i = 0; i < args.stage_count - 1; ++i) chunks = std::max(chunks, args.stages[i].chunks);
  return chunks * B::kChunk / kChainTileK * kStashBytesPerKTile;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The producer's side of the stages before `end`.
template <class B>
__device__ __forceinline__ void stream_weights(const ChainArgs& args, int end, int cloud,
                                               WeightRing<B::kSlotBytes>& ring) {
#pragma unroll 1
  for (int number = 0; number < end; ++number) {
    const ChainStage& stage = args.stages[number];
    const EightHalves* weights = stage.weights + cloud * stage.weight_stride;
#pragma unroll 1
    for (int i = 0; i < stage.chunks * stage.k_tiles; ++i) {
      ring.fill_next(weights + i * (B::kSlotBytes / sizeof(EightHalves)));
    }
  }
}

// As ChainLoader does for a source of ChainEncoding::kSplit. read(k) gives channel k of the
// thread's two points.
template <class Read>
__device__ __forceinline__ void stash_points(const ChainSource& source, OperandStash stash,
                                             const Read& read) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int channel = 4 * step + lane_pair();
    float2 x{};
    if (4 * step < kMostTileChannels && channel < source.width) {
      const float scale = __ldg(source.scales + channel);
      x = read(channel);
      x.x *= scale, x.y *= scale;
    }
    const float2 high = __half22float2(__floats2half2_rn(x.x, x.y));
    const uint32_t upper = rounded_pair(high.x, x.x - high.x),
                   lower = rounded_pair(high.y, x.y - high.y);
    stash[step] = make_uint4(upper, lower, upper, lower);
  }
}

// Takes the points from the stash, and leaves the last layer's input there.
template <class B>
__device__ __forceinline__ void run_hidden_layers(const ChainArgs& args, RowState& rows,
                                                  WeightRing<B::kSlotBytes>& ring) {
  ChunkAccumulators<B::kChunk> d{};
#pragma unroll 1
  for (int number = 0; number < args.stage_count - 1; ++number) {
    const ChainStage& stage = args.stages[number];
    LayerRunner<B> runner(stage.k_tiles, rows.stash, ring);
    if (B::kHasEveryPath && ptx::warp_uniform(stage.activation.kind) == ChainActivation::kRelu) {
      runner.run(stage, d, ReluEpilogue<B::kChunk, false>(stage, rows));
    } else {
      runner.run(stage, d, GeneralEpilogue(args, stage, rows, false));
    }
  }
}
#endif

}  // namespace mlp_chain
}  // namespace cuda
}  // namespace onecu
