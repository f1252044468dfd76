// Tiles' models in the registers of mma.sync and wgmma. In memory, each column's four halves lie
// together.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_limits.cuh"
#include "backends/cuda/point_mlp/warp_layers.cuh"

static_assert(onecu::kCornerDistance == 0.85F, "kSlope is written in bits");

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace warp_layers {

constexpr uint32_t both_halves(uint32_t bits) { return bits * 0x10001; }
constexpr uint32_t kOne = both_halves(0x3c00);
constexpr uint32_t kEight = both_halves(0x4800);
constexpr uint32_t kMinusNine = both_halves(0xc880);
constexpr uint32_t kEighth = both_halves(0x3000);
constexpr uint32_t kSlope = both_halves(0x30b5);  // 1 / (8 * kCornerDistance)
constexpr uint32_t kSigns = both_halves(0x8000);

__device__ __forceinline__ uint32_t& word(uint4& four, int i) {
  return i == 0 ? four.x : (i == 1 ? four.y : (i == 2 ? four.z : four.w));
}

__device__ __forceinline__ float sum_over_pairs(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

// Coordinate k of an edge's two ends. Edges 0 to 3 run along z, and cover all eight corners.
__device__ __forceinline__ float2 edge_ends(const TileBox& box, int edge, int k) {
  const float centre = __ldg(box.centre + k), reach = kCornerDistance * __ldg(box.reach + k);
  const float high = centre + reach, low = centre - reach;
  if (k == 2) return {high, low};
  return edge >> k & 1 ? float2{high, high} : float2{low, low};
}

// The models of 8 * kSets tiles: row 8 * (kSets * k + set) + t is m_k of tile t of a set.
template <int kSets>
struct Models {
  Activations<32 * kSets, kWideWidth> rows{};

  // The lane's rows 2 * set and the next are h at the ends of that edge of its tile of the set.
  template <int kWidth>
  __device__ __forceinline__ void add_edge(int edge, const Activations<16 * kSets, kWidth>& ends,
                                           int first_column = 0) {
    const uint32_t shares[4] = {kEighth, edge & 1 ? kSlope ^ kSigns : kSlope,
                                edge & 2 ? kSlope ^ kSigns : kSlope, kSlope};
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const uint32_t high = ends.at(2 * set, j), low = ends.at(2 * set + 1, j);
        const uint32_t sum = ptx::fma_halves(high, kOne, low);
        const uint32_t fall = ptx::fma_halves(high, kOne ^ kSigns, low);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          uint32_t& m = rows.at(kSets * k + set, first_column / 8 + j);
          m = ptx::fma_halves(k < 3 ? sum : fall, shares[k], m);
        }
      }
    }
  }

  // Stores the model of the lane's tile of `set`, and returns its margin.
  __device__ __forceinline__ float store(int set, TileModel& to) const {
    float squares[4] = {};
#pragma unroll
    for (int j = 0; j < kWideWidth / 8; ++j) {
      uint32_t m[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        m[k] = rows.at(kSets * k + set, j);
        const float2 pair = ptx::from_halves(m[k]);
        squares[k] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares[k]));
      }
      __stcg(reinterpret_cast<uint4*>(to.pairs) + 4 * j + lane_pair(),
             uint4{__byte_perm(m[0], m[1], 0x5410), __byte_perm(m[2], m[3], 0x5410),
                   __byte_perm(m[0], m[1], 0x7632), __byte_perm(m[2], m[3], 0x7632)});
    }
    float lengths = 0;
#pragma unroll
    for (const float sum : squares) lengths += ptx::rough_sqrt(sum_over_pairs(sum));
    return kModelMargin * lengths;
  }
};

// The greatest |r| squared of the lane's rows, as bits.
// r = h + (-1, p1, p2, p3) times the stored model. One B operand holds the model of 16
// columns, so each eight have an A operand with zeros for the other eight.
template <int kRows>
__device__ __forceinline__ unsigned longest_residual(const Activations<kRows, kWideWidth>& wide,
                                                     const TilePoint* points,
                                                     const TileModel& model) {
  constexpr int kOwnRows = kRows / 8;
  uint32_t places[2][kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    // The half 0x3c00 + b is 1 + b / 1024. Byte 3 of a place is 0, and so gives the -1.
    const uint32_t bytes = __byte_perm(__ldg(&points[lane_row() + 8 * i].place), 0x3c,
                                       lane_pair() % 2 == 0 ? 0x4043 : 0x4241);
    const uint32_t pair = ptx::fma_halves(bytes, kEight, kMinusNine);
    places[0][i] = lane_pair() < 2 ? pair : 0;
    places[1][i] = lane_pair() < 2 ? 0 : pair;
  }
  const uint32_t* words = model.pairs + lane_pair() / 2 * 16 + lane_row() * 2 + lane_pair() % 2;
  uint32_t squares[kOwnRows] = {};
#pragma unroll
  for (int j = 0; j < kWideWidth / 8; ++j) {
    const uint32_t columns = __ldg(words + j / 2 * 32);
#pragma unroll
    for (int i = 0; i < kOwnRows; i += 2) {
      const uint2 r = ptx::mma_halves({places[j % 2][i], places[j % 2][i + 1]}, columns,
                                      {wide.at(i, j), wide.at(i + 1, j)});
      squares[i] = ptx::fma_halves(r.x, r.x, squares[i]);
      squares[i + 1] = ptx::fma_halves(r.y, r.y, squares[i + 1]);
    }
  }
  unsigned longest = 0;
#pragma unroll
  for (const uint32_t pair : squares) {
    const float2 sums = ptx::from_halves(pair);
    longest = max(longest, __float_as_uint(sum_over_pairs(sums.x + sums.y)));
  }
  return longest;
}

}  // namespace warp_layers
}  // namespace cuda
}  // namespace onecu
#endif
