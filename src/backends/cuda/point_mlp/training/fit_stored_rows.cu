// A model is fitted by least squares to half of its tile's rows. That leaves a tenth more channels
// open than all of them would, and a quarter of them a third more; but reading the rows is most of
// the work. Sixteen lanes take a tile, and each has eight columns of every row.
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/training/fit_stored_rows.h"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace stored_fit {

constexpr int kTileLanes = kWideWidth / 8;
constexpr int kThreads = 128;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using warp_layers::word;

constexpr int kEach = kTilePoints / 2 / kTileLanes;  // The fitted points of a lane.

// A lane gets its points' shares in m0, -m1, -m2 and -m3.
__device__ __forceinline__ void find_shares(const uint32_t (&places)[kEach],
                                            float (&shares)[kEach][4]) {
  constexpr float kRidge = 0.05F;  // A direction in which the points do not vary gets no slope.
  constexpr float kPointShare = 1.0F / (kEach * kTileLanes);
  const auto sum_of = [](auto term) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += term(i);
    return sum_among_lanes<kTileLanes>(sum);
  };
  float p[3][kEach], means[3], gram[3][3];
#pragma unroll
  for (int k = 0; k < 3; ++k) {
    const auto place = [&](int i) {
      return static_cast<float>(places[i] >> 8 * k & 255) / 128 - 1;
    };
    means[k] = kPointShare * sum_of(place);
#pragma unroll
    for (int i = 0; i < kEach; ++i) p[k][i] = place(i) - means[k];
#pragma unroll
    for (int j = 0; j <= k; ++j)
      gram[k][j] = gram[j][k] =
          sum_of([&](int i) { return p[k][i] * p[j][i]; }) + (j == k ? kRidge : 0);
  }
  const auto cofactor = [&](int k, int j) {
    return gram[(k + 1) % 3][(j + 1) % 3] * gram[(k + 2) % 3][(j + 2) % 3] -
           gram[(k + 1) % 3][(j + 2) % 3] * gram[(k + 2) % 3][(j + 1) % 3];
  };
  const float scale = __fdividef(
      -1, gram[0][0] * cofactor(0, 0) + gram[0][1] * cofactor(0, 1) + gram[0][2] * cofactor(0, 2));
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    shares[i][0] = kPointShare;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      shares[i][1 + k] =
          scale * (cofactor(k, 0) * p[0][i] + cofactor(k, 1) * p[1][i] + cofactor(k, 2) * p[2][i]);
      shares[i][0] += shares[i][1 + k] * means[k];
    }
  }
}
#endif

__global__ void __launch_bounds__(kThreads)
    fit_stored_rows(const uint4* h, const Tiles tiles, const TileTops tops) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const unsigned tile = (kThreads * blockIdx.x + threadIdx.x) / kTileLanes;
  const int lane = threadIdx.x % kTileLanes;
  if (!start_bounding(tiles, tile)) return;
  const unsigned real = min(tile, __ldg(&tiles.boxes[tile].end) - 1U);  // Padding has no planes.
  uint32_t places[kEach], rows[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int point = 4 * lane + (lane + 4 / kEach * i) % 4;
    places[i] = __float_as_uint(__ldg(tiles.plane(real, 0) + point));
    rows[i] = __float_as_uint(__ldg(tiles.plane(real, 1) + point));
  }
  float shares[kEach][4];
  find_shares(places, shares);

  ModelSlice& slice = tops.slices[tile / ModelSlice::kTiles];
  const auto piece_of = [&](EightRows& eight, int row) {
    return reinterpret_cast<uint4*>(eight.values[lane][row]);
  };
  uint4 model[4] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    uint4 pieces[kTileLanes];
#pragma unroll
    for (int from = 0; from < kTileLanes; ++from)
      pieces[from] =
          __ldg(h + uint64_t{__shfl_sync(~0U, rows[i], from, kTileLanes)} * kTileLanes + lane);
    if (i == 0) *piece_of(slice.samples[tile / 8 % 2], tile % 8) = pieces[0];
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      const uint32_t own = ptx::to_finite_halves(shares[i][k], shares[i][k + 1]);
#pragma unroll
      for (int from = 0; from < kTileLanes; ++from) {
        const uint32_t two = __shfl_sync(~0U, own, from, kTileLanes);
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          uint32_t& m = word(model[k + j / 4], j % 4);
          m = ptx::fma_halves(word(pieces[from], j % 4),
                              j < 4 ? half_pair::lows_of(two, two) : half_pair::highs_of(two, two),
                              m);
        }
      }
    }
  }

  FourModels& four = slice.models[tile / FourModels::kTiles % 4];
  float lengths = 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    *piece_of(four.halves[k / 2], tile % FourModels::kTiles * 2 + k % 2) = model[k];
    float squares = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float2 pair = ptx::from_halves(word(model[k], j));
      squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
    }
    lengths += ptx::rough_sqrt(sum_among_lanes<kTileLanes>(squares));
  }
  if (lane == 0) tops.margins[tile] = kTopMargin * lengths;
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace stored_fit

void fit_stored_rows(const uint16_t* h, const Tiles& tiles, const TileTops& tops) {
  using stored_fit::kThreads;
  const unsigned blocks = tops.capacity / (kThreads / stored_fit::kTileLanes);
  stored_fit::fit_stored_rows<<<blocks, kThreads, 0, current_stream()>>>(
      reinterpret_cast<const uint4*>(h), tiles, tops);
  check_launch("fit_stored_rows");
}

}  // namespace cuda
}  // namespace onecu
