#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace {

struct RoundPiece {
  const float* source;
  HalfRows result;

  __device__ void operator()(int64_t piece) const {
    const int64_t row = piece >> log2_of(result.stride / 8);
    const int column = static_cast<int>(piece * 8 - row * result.stride);
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int own = result.true_column(column + i);
      values[i] = own < result.width ? source[row * result.width + own] : 0.0F;
    }
    *piece_at(result, row, column) = pack_for(result, column, values);
  }
};

struct WidenCell {
  HalfRows source;
  float* values;

  __device__ void operator()(int64_t row, int64_t column) const {
    const __half stored = __ushort_as_half(source.data[row * source.stride + column]);
    values[row * source.width + column] = __half2float(stored) / source.scaled_by();
  }
};

}  // namespace

void round_to_half_rows(const float* values, int64_t rows, const HalfRows& result) {
  for_each(rows * result.stride / 8, RoundPiece{values, result});
}

void widen_half_rows(const HalfRows& source, int64_t rows, float* values) {
  for_each(rows * source.width, CellOfIndex<WidenCell>{{source, values}, source.width});
}

}  // namespace cuda
}  // namespace onecu
