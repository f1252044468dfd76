// Fits the linear model of each tile of a slice, and multiplies it by the chain's last layer. A
// block is that of the dense chain, with two consumer warpgroups, and takes one group at a time.
//
// A warp has four tiles, and each tile has four of its rows: rows g and g + 8 of two neighbouring
// g. Those are first the corners of one face of the tile's box, then those of the opposite face,
// and at last the model's m0 and m1 (for the even g) and m2 and m3.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/mlp_chain/pruned/bound_chain_tiles.h"
#include "backends/cuda/mlp_chain/pruned/hidden_layers.cuh"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/ptx/setmaxnreg.cuh"

namespace onecu {
namespace cuda {
namespace chain_bound {

using namespace mlp_chain;

constexpr int kWarpgroups = 2;
static_assert(4 * kGroupTiles == 64 * kWarpgroups, "four rows for each tile of a group");

struct Layout {
  RingLayout ring;
  int stash_bytes;  // Of one warp.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr uint32_t kOne = half_pair::splat(1), kMinusOne = half_pair::splat(-1);
constexpr uint32_t kEighth = half_pair::splat(1.0 / 8);
constexpr uint32_t kSlope = half_pair::splat(1.0 / 8 / kCornerDistance);

constexpr int kOtherRows = 4;  // The lane that has a tile's other two rows differs by this bit.

__device__ __forceinline__ bool has_slopes_only() { return (threadIdx.x & kOtherRows) != 0; }

// A thread's part of a tile's stored model. The first face waits there for the second.
class ModelPieces {
 public:
  __device__ ModelPieces(const ChainSlice& slice, int tile, int k_tiles)
      : first_(reinterpret_cast<uint4*>(slice.models) + tile * k_tiles * 32 + 8 * lane_pair() +
               lane_row() % 2) {}

  __device__ __forceinline__ uint4& at(int k_tile, int i) const {
    return first_[32 * k_tile + 2 * i];
  }

 private:
  uint4* const first_;
};

// From h at a thread's four corners, in two columns, to its two rows of the model. Each argument
// holds the two ends of an edge.
__device__ __forceinline__ uint2 fit_columns(uint2 first_face, uint2 second_face) {
  using ptx::fma_halves;
  const uint32_t first = fma_halves(first_face.x, kOne, first_face.y),
                 second = fma_halves(second_face.x, kOne, second_face.y);
  const uint32_t sum = fma_halves(first, kOne, second),
                 across = fma_halves(second, kMinusOne, first),
                 along = fma_halves(fma_halves(first_face.x, kMinusOne, first_face.y), kOne,
                                    fma_halves(second_face.x, kMinusOne, second_face.y));
  const bool is_odd = has_slopes_only();
  const uint32_t their_sum = __shfl_xor_sync(~0U, sum, kOtherRows),
                 their_slope = __shfl_xor_sync(~0U, is_odd ? across : along, kOtherRows);
  return {fma_halves(fma_halves(sum, is_odd ? kMinusOne : kOne, their_sum),
                     is_odd ? kSlope : kEighth, 0),
          fma_halves(fma_halves(is_odd ? along : across, kOne, their_slope), kSlope, 0)};
}

// Replaces the second face, in the stash, by the model, and stores that. Returns the tile's margin.
template <class B>
__device__ __forceinline__ float fit_model(const ModelPieces& pieces, OperandStash stash,
                                           int k_tiles) {
  using warp_layers::word;
  uint4 first_face[B::kKTiles][4];
#pragma unroll
  for (int i = 0; i < 4 * B::kKTiles; ++i)
    first_face[i / 4][i % 4] = i / 4 < k_tiles ? pieces.at(i / 4, i % 4) : uint4{};
  float squares[2] = {};
#pragma unroll
  for (int k = 0; k < B::kKTiles; ++k) {
    if (k >= k_tiles) break;
    uint4 fragments[4];
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const uint4 a = first_face[k][step], b = stash[4 * k + step];
      const uint2 m[2] = {fit_columns({a.x, a.y}, {b.x, b.y}), fit_columns({a.z, a.w}, {b.z, b.w})};
      stash[4 * k + step] = make_uint4(m[0].x, m[0].y, m[1].x, m[1].y);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        word(fragments[half], step) = half_pair::lows_of(m[half].x, m[half].y);
        word(fragments[2 + half], step) = half_pair::highs_of(m[half].x, m[half].y);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const float2 pair = ptx::from_halves(row == 0 ? m[half].x : m[half].y);
          squares[row] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares[row]));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) pieces.at(k, i) = fragments[i];
  }
  const float lengths = ptx::rough_sqrt(warp_layers::sum_over_pairs(squares[0])) +
                        ptx::rough_sqrt(warp_layers::sum_over_pairs(squares[1]));
  return kChainModelMargin * (lengths + __shfl_xor_sync(~0U, lengths, kOtherRows));
}

// Stores a tile's tops. Of every two blocks of 32 channels, each of its two g finishes one.
template <int kChunk>
class TopEpilogue {
 public:
  __device__ TopEpilogue(const PooledLayer& layer, uint16_t* tops, float margin)
      : inverse_norms_(reinterpret_cast<const float4*>(layer.inverse_norms + first_channel())),
        to_(reinterpret_cast<uint4*>(tops + first_channel())),
        margin_(margin) {}

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int i = 0; i < kChunk / 32; ++i) fetched_[i] = __ldg(inverse_norms_ + i / 2 * 16 + i % 2);
    inverse_norms_ += kChunk / 4;
  }

  __device__ __forceinline__ void finish(int /*chunk*/, ChunkAccumulators<kChunk>& d) {
    const bool is_odd = has_slopes_only();
#pragma unroll
    for (int pair = 0; pair < kChunk / 64; ++pair) {
      const float4 a = fetched_[2 * pair], b = fetched_[2 * pair + 1];
      const float inverse_norms[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
      uint32_t bits[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const auto share = [&](int block) {
          return (is_odd ? fabsf(d.at(block, 0, j)) : d.at(block, 0, j)) + fabsf(d.at(block, 1, j));
        };
        const float even = share(2 * pair), odd = share(2 * pair + 1);
        const float top =
            (is_odd ? odd : even) + __shfl_xor_sync(~0U, is_odd ? even : odd, kOtherRows);
        bits[j] = __half_as_ushort(__float2half_ru(fmaf(top, inverse_norms[j], margin_)));
      }
      *to_ = make_uint4(bits[0] | bits[1] << 16, bits[2] | bits[3] << 16, bits[4] | bits[5] << 16,
                        bits[6] | bits[7] << 16);
      to_ += 8;
    }
  }

 private:
  __device__ static int first_channel() { return lane_row() % 2 * 32 + 8 * lane_pair(); }

  const float4* inverse_norms_;
  uint4* to_;
  const float margin_;
  float4 fetched_[kChunk / 32];
};

template <class B>
__device__ __forceinline__ void bound_group(const ChainArgs& args, const PooledLayer& layer,
                                            const Tiles& tiles, const ChainSlice& slice, int number,
                                            WeightRing<B::kSlotBytes>& ring, OperandStash stash) {
  const ChainStage& last = args.stages[args.stage_count - 1];
  const int first_tile = slice.batch_group(*tiles.state, number) * kGroupTiles;
  const TileBox& box = tiles.boxes[first_tile + threadIdx.x / 8];
  const int tile = number * kGroupTiles + threadIdx.x / 8, k_tiles = last.k_tiles;
  if (threadIdx.x == 0)
    slice.groups[number] = {first_tile, min(box.end - first_tile, kGroupTiles), box.cloud};
  RowState rows{{box.cloud, {}}, stash, {}, {}};
  const ModelPieces pieces(slice, tile, k_tiles);
#pragma unroll 1
  for (int face = 0; face < 2; ++face) {
    stash_points(args.sources[0], stash, [&](int channel) {
      return warp_layers::edge_ends(box, lane_row() % 2 * 2 + face, channel);
    });
    run_hidden_layers<B>(args, rows, ring);
#pragma unroll 4
    for (int step = 0; step < 4 * k_tiles && face == 0; ++step)
      pieces.at(step / 4, step % 4) = stash[step];
  }
  const float margin = fit_model<B>(pieces, stash, k_tiles);
  ChunkAccumulators<B::kChunk> d{};
  LayerRunner<B>(k_tiles, stash, ring)
      .run(last, d,
           TopEpilogue<B::kChunk>(layer, slice.tops + tile * last.chunks * B::kChunk, margin));
}
#endif

template <class B>
__global__ void __launch_bounds__(B::kThreads, 1)
    bound_chain_tiles(const ChainArgs args, const PooledLayer layer, const Tiles tiles,
                      const ChainSlice slice, const Layout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char chain_bound_shared[];
  char* stashes = chain_bound_shared + layout.ring.slots * B::kSlotBytes;
  WeightRing<B::kSlotBytes> ring(
      ptx::warp_uniform(ptx::shared_address(chain_bound_shared)),
      ptx::warp_uniform(ptx::shared_address(stashes + B::kWarps * layout.stash_bytes)),
      layout.ring);
  ring.initialize(B::kWarps);
  ptx::wait_for_earlier_kernels();
  if (tiles.state->gave_up != 0) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) tiles.state->votes = *slice.next_step = 0;
  const int warp = warp_index(), groups = ptx::warp_uniform(slice.group_count(*tiles.state));
  if (warp >= B::kWarps) {
    ptx::shrink_registers_to<B::kProducerRegisters>();
    if (threadIdx.x != 32 * B::kWarps) return;
    for (int number = blockIdx.x; number < groups; number += gridDim.x) {
      const int cloud = tiles.boxes[slice.batch_group(*tiles.state, number) * kGroupTiles].cloud;
      stream_weights<B>(args, args.stage_count - 1, cloud, ring);
      stream_weights<B>(args, args.stage_count, cloud, ring);
    }
  } else {
    ptx::grow_registers_to<B::kRegisters>();
    const OperandStash stash{reinterpret_cast<uint4*>(stashes + warp * layout.stash_bytes) +
                             threadIdx.x % 32};
    for (int number = blockIdx.x; number < groups; number += gridDim.x)
      bound_group<B>(args, layer, tiles, slice, number, ring, stash);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <class B>
void launch(const ChainArgs& args, const PooledLayer& layer, const Tiles& tiles,
            const ChainSlice& slice) {
  const int stash_bytes = pruned_stash_bytes<B>(args);
  const int slot_bytes = B::kSlotBytes + kRingBarrierBytes;
  const Layout layout{{(kSharedBytes - B::kWarps * stash_bytes) / slot_bytes, false}, stash_bytes};
  const auto blocks =
      static_cast<unsigned>(std::min(slice.most_groups, gpu_info().multiprocessors));
  const size_t shared_bytes = layout.ring.slots * slot_bytes + B::kWarps * stash_bytes;
  allow_shared_bytes(bound_chain_tiles<B>, kSharedBytes);
  launch_pdl_in_graph("bound_chain_tiles", bound_chain_tiles<B>,
                      {blocks, dim3(B::kThreads), shared_bytes}, args, layer, tiles, slice, layout);
}

}  // namespace chain_bound

void bound_chain_tiles(const ChainArgs& args, ChainShape shape, const PooledLayer& layer,
                       const Tiles& tiles, const ChainSlice& slice) {
  using chain_bound::kWarpgroups;
  using mlp_chain::Block;
  if (shape.chunk == 64)
    return chain_bound::launch<Block<kWarpgroups, 4, 64>>(args, layer, tiles, slice);
  chain_bound::launch<Block<kWarpgroups, 8, 128>>(args, layer, tiles, slice);
}

}  // namespace cuda
}  // namespace onecu
