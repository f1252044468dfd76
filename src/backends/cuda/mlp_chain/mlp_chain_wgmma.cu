// A chain of layers of any depth on Hopper, with fp16 operands and fp32 accumulators. It is
// persistent, with one block on each SM, and no hidden activation leaves the SM.
//
// A consumer warp takes 16 rows through every stage. It holds a layer's whole input in registers,
// as wgmma's A operand, and computes the outputs a chunk at a time. The accumulators have the
// layout of the next layer's operand, so a thread only ever reads activations that it wrote itself.
// Warps therefore share nothing but the weights, which a producer streams from L2 through a ring,
// and one warpgroup's epilogue overlaps the products of the others.
//
// Narrower inputs leave registers for more consumers: there are two warpgroups for up to 512
// inputs, three for 256, and four for 128.
#include <algorithm>
#include <cmath>

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/mlp_chain/layer_runner.cuh"
#include "backends/cuda/mlp_chain/mlp_chain_wgmma.h"
#include "backends/cuda/ptx/setmaxnreg.cuh"

namespace onecu {
namespace cuda {
namespace mlp_chain {

// Which of the classes in epilogues.cuh finishes a layer.
enum class Path { kRelu, kNormalizedRelu, kAddendRelu, kMax, kNormalizedMax, kGeneral };

Path path_of(const ChainStage& stage, bool has_addend) {
  const bool has_relu = stage.activation.kind == ChainActivation::kRelu,
             is_normalized = stage.shift != nullptr;
  if (stage.epilogue == ChainEpilogue::kNextLayer && has_relu) {
    return has_addend ? Path::kAddendRelu : (is_normalized ? Path::kNormalizedRelu : Path::kRelu);
  }
  if (stage.epilogue == ChainEpilogue::kMaximum && !has_addend &&
      (has_relu || stage.activation.kind == ChainActivation::kNone)) {
    return is_normalized ? Path::kNormalizedMax : Path::kMax;
  }
  return Path::kGeneral;
}

// Shared memory holds the ring's slots, then each warp's stash, then the ring's barriers.
struct BlockLayout {
  RingLayout ring;
  int stash_bytes;  // Of one warp.
  int tiles;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class B>
__device__ __forceinline__ void produce(const ChainArgs& args, const BlockLayout& layout,
                                        WeightRing<B::kSlotBytes> ring) {
  for (int tile = blockIdx.x; tile < layout.tiles; tile += gridDim.x) {
    // A stage has weights for each group only if a run fills the tile.
    const int group = args.run_rows > 16 ? chain_run(args, tile).group : 0;
#pragma unroll 1
    for (int number = 0; number < args.stage_count; ++number) {
      const ChainStage& stage = args.stages[number];
      const EightHalves* weights = stage.weights + group * stage.weight_stride;
#pragma unroll 1
      for (int i = 0; i < stage.chunks * stage.k_tiles; ++i) {
        ring.fill_next(weights + i * (B::kSlotBytes / sizeof(EightHalves)));
      }
    }
    if (layout.ring.is_resident) return;
  }
}

template <class B>
__device__ __forceinline__ void consume(const ChainArgs& args, const BlockLayout& layout,
                                        WeightRing<B::kSlotBytes> ring, OperandStash stash,
                                        int warp) {
  constexpr int kChunk = B::kChunk;
  for (int tile = blockIdx.x; tile < layout.tiles; tile += gridDim.x) {
    RowState rows{ThreadRows::of_tile<B::kWarps>(args, tile, warp), stash, {}, {}};
    prefetch_rows(args, ThreadRows::of_tile<B::kWarps>(args, tile + gridDim.x, warp));
    ChainLoader(args, rows).load();
    ChunkAccumulators<kChunk> d{};
#pragma unroll 1
    for (int number = 0; number < args.stage_count; ++number) {
      LayerRunner<B> runner(args.stages[number].k_tiles, stash, ring);
      if (args.stages[number].epilogue == ChainEpilogue::kVariance) {
        const ChainStage& stage = args.stages[number++];
        VarianceEpilogue<kChunk> variance(stage, rows);
        runner.run(stage, d, variance);
        variance.set_scales(stage.epsilon);
      }
      const ChainStage& stage = args.stages[number];
      const auto path =
          B::kHasEveryPath ? static_cast<Path>(ptx::warp_uniform(stage.path)) : Path::kGeneral;
      if (path == Path::kRelu) {
        runner.run(stage, d, ReluEpilogue<kChunk, false>(stage, rows));
      } else if (path == Path::kMax) {
        runner.run(stage, d, MaxEpilogue<kChunk, false>(args, stage, rows));
      } else if (path == Path::kNormalizedRelu) {
        runner.run(stage, d, ReluEpilogue<kChunk, true>(stage, rows));
      } else if (path == Path::kNormalizedMax) {
        runner.run(stage, d, MaxEpilogue<kChunk, true>(args, stage, rows));
      } else if (path == Path::kAddendRelu) {
        runner.run(
            stage, d,
            AddendEpilogue<kChunk, ReluEpilogue<kChunk, false>>{args.addend, rows, {stage, rows}});
      } else {
        runner.run(stage, d,
                   GeneralEpilogue(args, stage, rows, number == 0 && args.addend.rows != nullptr));
      }
    }
  }
}
#endif

template <class B>
__global__ void __launch_bounds__(B::kThreads, 1)
    mlp_chain_wgmma(const ChainArgs args, const BlockLayout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char chain_shared[];
  char* stashes = chain_shared + layout.ring.slots * B::kSlotBytes;
  const WeightRing<B::kSlotBytes> ring(
      ptx::warp_uniform(ptx::shared_address(chain_shared)),
      ptx::warp_uniform(ptx::shared_address(stashes + B::kWarps * layout.stash_bytes)),
      layout.ring);
  ring.initialize(B::kWarps);
  ptx::wait_for_earlier_kernels();
  if (args.condition != nullptr && *args.condition != args.expected) return;
  const int warp = warp_index();
  if (warp >= B::kWarps) {
    ptx::shrink_registers_to<B::kProducerRegisters>();
    if (threadIdx.x == 32 * B::kWarps) produce<B>(args, layout, ring);
  } else {
    ptx::grow_registers_to<B::kRegisters>();
    const OperandStash stash{reinterpret_cast<uint4*>(stashes + warp * layout.stash_bytes) +
                             threadIdx.x % 32};
    consume<B>(args, layout, ring, stash, warp);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// With a gap of one run after each group, every run covers a multiple of its length. A thread
// looks at one such position. The list's order varies, and no result depends on it.
__global__ void list_runs(const Segments segments, int run_rows, ChainRun* runs, int* count) {
  const int64_t position = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * run_rows;
  const int group = segments.find(position, run_rows);
  const int64_t begin = segments.begin(group), end = segments.end(group);
  const int64_t first = begin + ((position - begin) / run_rows - group) * run_rows;
  if (first < end)
    runs[atomicAdd(count, 1)] = {group, static_cast<int>(first), static_cast<int>(end - 1)};
}

template <class B>
void launch(const ChainArgs& args) {
  int k_tiles = 0, slots = 0;
  for (int i = 0; i < args.stage_count; ++i) {
    const ChainStage& stage = args.stages[i];
    const bool is_kept = stage.epilogue == ChainEpilogue::kNextLayer;
    k_tiles =
        std::max({k_tiles, stage.k_tiles, is_kept ? stage.chunks * B::kChunk / kChainTileK : 0});
    slots += stage.chunks * stage.k_tiles;
  }
  const int stash_bytes = k_tiles * kStashBytesPerKTile;
  const int slot_bytes = B::kSlotBytes + kRingBarrierBytes;
  const int room = (kSharedBytes - B::kWarps * stash_bytes) / slot_bytes;
  const bool fills_tile = args.run_rows > 16;
  const bool is_resident = slots <= room && !fills_tile;
  const BlockLayout layout{{is_resident ? slots : room, is_resident},
                           stash_bytes,
                           static_cast<int>(ceil_div(args.run_count, fills_tile ? 1 : B::kWarps))};
  const auto blocks = static_cast<unsigned>(std::min(layout.tiles, gpu_info().multiprocessors));
  const size_t shared_bytes = layout.ring.slots * slot_bytes + B::kWarps * stash_bytes;
  allow_shared_bytes(mlp_chain_wgmma<B>, kSharedBytes);
  launch_pdl_in_graph("mlp_chain_wgmma", mlp_chain_wgmma<B>,
                      {blocks, dim3(B::kThreads), shared_bytes}, args, layout);
}

void set_first_read(ChainArgs& args) {
  const auto set = [&](const void* rows, size_t bytes) {
    args.first_read = static_cast<const char*>(rows),
    args.first_read_bytes = static_cast<int>(bytes);
  };
  const ChainSource& source = args.sources[0];
  if (args.index != nullptr) {
    set(args.index, sizeof(int32_t));
  } else if (args.addend.index != nullptr) {
    set(args.addend.index, args.addend.count * sizeof(int32_t));
  } else if (source.halves != nullptr) {
    set(source.halves, ceil_div(source.width, 8) * sizeof(EightHalves));
  } else {
    set(source.floats, source.width * sizeof(float));
  }
}

}  // namespace mlp_chain

void mlp_chain_wgmma(ChainArgs args, ChainShape shape) {
  using mlp_chain::Block;
  Buffer list;
  mlp_chain::set_first_read(args);
  for (int i = 0; i < args.stage_count; ++i) {
    args.stages[i].path =
        static_cast<int>(mlp_chain::path_of(args.stages[i], i == 0 && args.addend.rows != nullptr));
  }
  if (args.group_size != 0) {
    args.runs_in_group = static_cast<int>(ceil_div(args.group_size, args.run_rows));
    // Exact for every number below 2^31 (Granlund and Montgomery, 1994).
    args.runs_shift = 31 + static_cast<int>(std::ceil(std::log2(args.runs_in_group)));
    args.runs_divisor =
        static_cast<uint32_t>(ceil_div(int64_t{1} << args.runs_shift, args.runs_in_group));
  } else {
    constexpr int kThreads = 256;
    list = Buffer(args.run_count * sizeof(ChainRun) + sizeof(int), Memory::kCuda);
    auto* runs = static_cast<ChainRun*>(list.data());
    int* count = reinterpret_cast<int*>(runs + args.run_count);
    ONECU_CUDA_CALL(cudaMemsetAsync(count, 0, sizeof(int), current_stream()));
    const auto blocks = static_cast<unsigned>(
        ceil_div(ceil_div(args.segments.rows, args.run_rows) + args.segments.count, kThreads));
    mlp_chain::list_runs<<<blocks, kThreads, 0, current_stream()>>>(args.segments, args.run_rows,
                                                                    runs, count);
    check_launch("list_runs");
    args.runs = runs;
  }
  if (shape.warpgroups == 4) return mlp_chain::launch<Block<4, 2, 64>>(args);
  if (shape.warpgroups == 3) return mlp_chain::launch<Block<3, 4, 64>>(args);
  mlp_chain::launch<Block<2, 8, 128>>(args);
}

}  // namespace cuda
}  // namespace onecu
