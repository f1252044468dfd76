// The operands and the epilogues of the fp16 GEMM, C = A B', as plain data that an op fills in. See
// docs/gemm.md.
//
// Everything moves in pieces, which are eight halves (16 bytes) that are neighbours along k. A
// k-tile is the eight pieces that a mainloop multiplies between two barriers.
#pragma once

#include <cstdint>

#include "backends/eight_halves.h"
#include "core/clouds.h"

namespace onecu {

constexpr int kPiecesPerKTile = 8;

// B, packed once as [k_tiles, columns, kPiecesPerKTile], with zeros past the true sizes.
struct HalfWeights {
  const EightHalves* pieces;
  int columns;  // A multiple of 8.
  int k_tiles;

  ONECU_HOST_DEVICE const EightHalves* at(int k_tile, int column, int piece) const {
    return pieces + ((k_tile * columns + column) * kPiecesPerKTile + piece);
  }
};

// The loader of a row-major A. Every loader has these members. A thread calls row() once for each
// of its rows and cursor() once for its piece of the first k-tile, so costly work belongs in them.
struct DenseLoader {
  using Row = const EightHalves*;
  using Cursor = int;

  const EightHalves* pieces;  // [rows, row_pieces]
  int rows, row_pieces;

  // The last tile asks for rows past the end, whose results are never used.
  ONECU_HOST_DEVICE Row row(int index) const {
    return pieces + int64_t{index < rows ? index : rows - 1} * row_pieces;
  }
  ONECU_HOST_DEVICE static Cursor cursor(int piece) { return piece; }
  // Moves on by one k-tile.
  ONECU_HOST_DEVICE static void advance(Cursor& cursor) { cursor += kPiecesPerKTile; }
  // Where this is false, the piece counts as zeros, and its address is not read.
  ONECU_HOST_DEVICE bool has(Row /*row*/, Cursor cursor) const { return cursor < row_pieces; }
  ONECU_HOST_DEVICE static const EightHalves* address(Row row, Cursor cursor) {
    return row + cursor;
  }
};

// Eight neighbouring entries of a vector that has one for each column, such as a bias.
struct alignas(16) EightFloats {
  float at[8];
};

// activate(activation, x) for a finite x, and NaN for any other. A plain ReLU would turn minus
// infinity into 0, and so hide an overflow. x * 0 is the cheapest test: it is 0 or else NaN.
ONECU_HOST_DEVICE inline float activate_or_nan(Activation activation, float x) {
  return x * 0.0F + fmaxf(x, activation == Activation::kRelu ? 0.0F : -INFINITY);
}

// Stores activate_or_nan(C + bias) as rows. An element-wise epilogue such as this one needs only
// store(), which is given eight neighbouring accumulators and must check its bounds.
struct BiasActivationEpilogue {
  const EightFloats* bias;  // Padded with zeros.
  Activation activation;
  int rows, width;
  EightHalves* half_output;  // [rows, ceil(width / 8)], or else null and
  float* float_output;       // [rows, width].

  ONECU_HOST_DEVICE void store(int row, int piece, float (&values)[8]) const {
    if (row >= rows || 8 * piece >= width) return;
    const EightFloats biases = bias[piece];
    for (int i = 0; i < 8; ++i) values[i] = activate_or_nan(activation, values[i] + biases.at[i]);
    if (half_output != nullptr) {
      half_output[int64_t{row} * ((width + 7) / 8) + piece] = EightHalves::rounded(values);
      return;
    }
    float* first = float_output + int64_t{row} * width + 8 * piece;
    if (width % 8 == 0) {
      EightFloats whole;
      for (int i = 0; i < 8; ++i) whole.at[i] = values[i];
      *reinterpret_cast<EightFloats*>(first) = whole;
      return;
    }
    for (int i = 0; i < 8; ++i) {
      if (8 * piece + i < width) first[i] = values[i];
    }
  }
};

// Raises maxima[s, j] to the greatest activate_or_nan(C[row, j] + bias[j]) among the rows of
// segment s. A NaN wins. C itself is never stored.
struct SegmentMaxEpilogue {
  const float* bias;
  Activation activation;
  Segments segments;
  int width;
  float* maxima;  // [segments.count, width]
};

}  // namespace onecu
