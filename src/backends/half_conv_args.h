// An fp16 convolution as a matrix product that is never laid out. A row is an output pixel, a
// column is a filter, and the depth runs over a filter's rows, its columns and then the channels,
// in pieces of eight. Kernels take the depth in steps of eight pieces.
#pragma once

#include <cstdint>

#include "backends/eight_halves.h"

namespace onecu {

constexpr int kPiecesPerStep = 8;

// A place in the depth, or a distance along it.
struct FilterTap {
  int y, x, piece;
};

// Where a row's window lies in the input. It may start in the padding.
struct ConvWindow {
  int y, x;
  int first_piece;
};

struct HalfConvArgs {
  const EightHalves* input;    // [images, height, width, pieces]
  const EightHalves* weights;  // [steps, 8 * out_pieces, kPiecesPerStep], with zeros past the ends.
  const float *scale, *shift;  // [8 * out_pieces]
  EightHalves* output;         // [rows, out_pieces], or null for
  float* planar_output;        // [images, filters, out_height, out_width].
  int height, width, pieces;
  int filter_height, filter_width;
  int stride_y, stride_x, pad_y, pad_x;
  int out_height, out_width, out_pieces;
  int rows, filters, steps;
  FilterTap step_length;  // tap_at(kPiecesPerStep)
  Activation activation;

  ONECU_HOST_DEVICE FilterTap tap_at(int depth) const {
    return {depth / pieces / filter_width, depth / pieces % filter_width, depth % pieces};
  }

  // Moves `tap` on by one step, with no division.
  ONECU_HOST_DEVICE void advance(FilterTap& tap) const {
    tap = {tap.y + step_length.y, tap.x + step_length.x, tap.piece + step_length.piece};
    if (tap.piece >= pieces) tap.piece -= pieces, ++tap.x;
    if (tap.x >= filter_width) tap.x -= filter_width, ++tap.y;
  }

  // A row past the last has a window that covers nothing.
  ONECU_HOST_DEVICE ConvWindow window_of(int row) const {
    if (row >= rows) return {height, 0, 0};
    const unsigned line = static_cast<unsigned>(row) / out_width;
    const int image = static_cast<int>(line / out_height);
    const int y = (static_cast<int>(line) - image * out_height) * stride_y - pad_y;
    const int x = (row - static_cast<int>(line) * out_width) * stride_x - pad_x;
    return {y, x, ((image * height + y) * width + x) * pieces};
  }

  // False in the padding, and past the end of the depth.
  ONECU_HOST_DEVICE bool covers(const ConvWindow& window, const FilterTap& tap) const {
    return (tap.y < filter_height) &
           (static_cast<unsigned>(window.y + tap.y) < static_cast<unsigned>(height)) &
           (static_cast<unsigned>(window.x + tap.x) < static_cast<unsigned>(width));
  }

  ONECU_HOST_DEVICE const EightHalves* input_at(const ConvWindow& window,
                                                const FilterTap& tap) const {
    return input + (window.first_piece + ((tap.y * width + tap.x) * pieces + tap.piece));
  }

  ONECU_HOST_DEVICE const EightHalves* weights_at(int step, int filter, int piece) const {
    return weights + ((step * 8 * out_pieces + filter) * kPiecesPerStep + piece);
  }

  // Finishes and stores the sums of eight filters, if the result has such a place.
  ONECU_HOST_DEVICE void store(int row, int out_piece, float (&sums)[8]) const {
    if (row >= rows || out_piece >= out_pieces) return;
    struct alignas(16) Eight {
      float at[8];
    };
    const Eight scales = reinterpret_cast<const Eight*>(scale)[out_piece];
    const Eight shifts = reinterpret_cast<const Eight*>(shift)[out_piece];
    for (int i = 0; i < 8; ++i)
      sums[i] = activate(activation, sums[i] * scales.at[i] + shifts.at[i]);
    if (output != nullptr) {
      output[row * out_pieces + out_piece] = EightHalves::rounded(sums);
      return;
    }
    const int64_t plane = int64_t{out_height} * out_width;
    const int image = row / (out_height * out_width);
    float* first = planar_output + (int64_t{image} * (filters - 1) + 8 * out_piece) * plane + row;
    for (int i = 0; i < 8; ++i) {
      if (8 * out_piece + i < filters) first[i * plane] = sums[i];
    }
  }
};

}  // namespace onecu
