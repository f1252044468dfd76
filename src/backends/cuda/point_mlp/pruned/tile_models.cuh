// The linear models of tile_bounds.h, in the fragments of mma.sync and wgmma. In a stored
// TileModel, the four values of each column are neighbours.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_limits.cuh"
#include "backends/cuda/point_mlp/warp_layers.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace warp_layers {

constexpr uint32_t kOne = half_pair::splat(1);
constexpr uint32_t kMinusOne = half_pair::splat(-1);
constexpr uint32_t kEight = half_pair::splat(8);
constexpr uint32_t kMinusNine = half_pair::splat(-9);
constexpr uint32_t kEighth = half_pair::splat(1.0 / 8);
constexpr uint32_t kSlope = half_pair::splat(1.0 / 8 / kCornerDistance);
constexpr uint32_t kMinusSlope = half_pair::splat(-1.0 / 8 / kCornerDistance);

__device__ __forceinline__ uint32_t& word(uint4& four, int i) {
  return i == 0 ? four.x : (i == 1 ? four.y : (i == 2 ? four.z : four.w));
}

__device__ __forceinline__ float sum_over_pairs(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

// Channel k of an edge's two ends. Edges 0 to 3 run along the box's last direction, and cover all
// eight corners.
__device__ __forceinline__ float2 edge_ends(const TileBox& box, int edge, int k) {
  float middle = __ldg(box.centre + k);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    middle += (edge >> i & 1 ? kCornerDistance : -kCornerDistance) * __ldg(box.reaches[i] + k);
  }
  const float reach = kCornerDistance * __ldg(box.reaches[2] + k);
  return {middle + reach, middle - reach};
}

// Of a point's (-1, p1, p2, p3), even lanes get the first pair and odd lanes the second.
__device__ __forceinline__ uint32_t place_factors(uint32_t place) {
  // 8 (1 + b / 1024) - 9 takes a byte b to [-1, 1). Byte 3 of a place is 0, which gives the -1.
  return ptx::fma_halves(half_pair::one_plus_bytes(place, lane_pair() % 2 == 0), kEight,
                         kMinusNine);
}

// The models of 8 * kSets tiles: row 8 * (kSets * k + set) + t is m_k of tile t of a set.
template <int kSets>
struct Models {
  Activations<32 * kSets, kWideWidth> rows{};

  // Adds two corners to the fit. The lane's rows 2 * set and 2 * set + 1 of `ends` are h at the two
  // ends of that edge of the box, for the lane's tile in each set. A corner has `corner_share` of
  // m0.
  template <int kWidth>
  __device__ __forceinline__ void add_edge(int edge, const Activations<16 * kSets, kWidth>& ends,
                                           int first_column = 0, uint32_t corner_share = kEighth) {
    const uint32_t shares[4] = {corner_share, edge & 1 ? kMinusSlope : kSlope,
                                edge & 2 ? kMinusSlope : kSlope, kSlope};
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const uint32_t high = ends.at(2 * set, j), low = ends.at(2 * set + 1, j);
        const uint32_t sum = ptx::fma_halves(high, kOne, low);
        const uint32_t fall = ptx::fma_halves(high, kMinusOne, low);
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
             uint4{half_pair::lows_of(m[0], m[1]), half_pair::lows_of(m[2], m[3]),
                   half_pair::highs_of(m[0], m[1]), half_pair::highs_of(m[2], m[3])});
    }
    float lengths = 0;
#pragma unroll
    for (const float sum : squares) lengths += ptx::rough_sqrt(sum_over_pairs(sum));
    return kModelMargin * lengths;
  }
};

// Returns the bits of the greatest |r| squared among the lane's rows. The residual r = h + (-1, p1,
// p2, p3) times the stored model is itself a small mma.sync product. One B fragment holds the model
// of 16 columns, so there are two A fragments, each of which selects eight of those columns and has
// zeros for the others.
template <int kRows>
__device__ __forceinline__ unsigned longest_residual(const Activations<kRows, kWideWidth>& wide,
                                                     const float (&place_words)[kRows / 8],
                                                     const TileModel& model) {
  constexpr int kOwnRows = kRows / 8;
  uint32_t places[2][kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const uint32_t pair = place_factors(__float_as_uint(place_words[i]));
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
