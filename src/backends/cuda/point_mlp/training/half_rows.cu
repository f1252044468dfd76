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
    const float scale = result.scaled_by();
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int own = result.true_column(column + i);
      values[i] = own < result.width ? source[row * result.width + own] * scale : 0.0F;
    }
    *piece_at(result, row, column) = pack_for(result, column, values);
  }
};

struct WidenPiece {
  HalfRows source;
  float* values;

  __device__ void operator()(int64_t piece) const {
    const int64_t row = piece >> log2_of(source.stride / 8);
    const int column = static_cast<int>(piece * 8 - row * source.stride);
    float own[8];
    unpack(*piece_at(source, row, column), own);
    const float unscale = 1 / source.scaled_by();
    for (float& value : own) value *= unscale;
    float* const to = values + row * source.width + column;
    if (source.width % 8 == 0 && column < source.width) {
      *reinterpret_cast<float4*>(to) = {own[0], own[1], own[2], own[3]};
      *reinterpret_cast<float4*>(to + 4) = {own[4], own[5], own[6], own[7]};
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column + i < source.width) to[i] = own[i];
    }
  }
};

}  // namespace

void round_to_half_rows(const float* values, int64_t rows, const HalfRows& result) {
  for_each(rows * result.stride / 8, RoundPiece{values, result});
}

void widen_half_rows(const HalfRows& source, int64_t rows, float* values) {
  for_each(rows * source.stride / 8, WidenPiece{source, values});
}

}  // namespace cuda
}  // namespace onecu
