// An fp16 convolution as an implicit GEMM: the loader and the epilogue that make the product of
// half_gemm_args.h into one. A row is an output pixel and a column is a filter. k runs over a
// filter's rows, then its columns, and then the channels in pieces of eight.
#pragma once

#include <cstdint>

#include "backends/half_gemm_args.h"

namespace onecu {

// Reads the im2col matrix straight from the images. DenseLoader explains the members.
struct Im2colLoader {
  // Where a pixel's window lies in the input. It may start in the padding.
  struct Row {
    int y, x;
    int first_piece;
  };
  // A place in a filter, or a distance between two places.
  struct Cursor {
    int y, x, piece;
  };

  const EightHalves* input;  // [images, height, width, pieces]
  int rows;
  int height, width, pieces;
  int filter_height, filter_width;
  int stride_y, stride_x, pad_y, pad_x;
  int out_height, out_width;
  Cursor k_tile_length;  // cursor(kPiecesPerKTile)

  // A row past the last gets a window that lies wholly in the padding.
  ONECU_HOST_DEVICE Row row(int index) const {
    if (index >= rows) return {height, 0, 0};
    const unsigned line = static_cast<unsigned>(index) / out_width;
    const int image = static_cast<int>(line / out_height);
    const int y = (static_cast<int>(line) - image * out_height) * stride_y - pad_y;
    const int x = (index - static_cast<int>(line) * out_width) * stride_x - pad_x;
    return {y, x, ((image * height + y) * width + x) * pieces};
  }

  ONECU_HOST_DEVICE Cursor cursor(int piece) const {
    return {piece / pieces / filter_width, piece / pieces % filter_width, piece % pieces};
  }

  // It carries by hand, since a division would be too slow for the mainloop.
  ONECU_HOST_DEVICE void advance(Cursor& tap) const {
    tap = {tap.y + k_tile_length.y, tap.x + k_tile_length.x, tap.piece + k_tile_length.piece};
    if (tap.piece >= pieces) tap.piece -= pieces, ++tap.x;
    if (tap.x >= filter_width) tap.x -= filter_width, ++tap.y;
  }

  // False in the padding, and past the end of k.
  ONECU_HOST_DEVICE bool has(const Row& window, const Cursor& tap) const {
    return (tap.y < filter_height) &
           (static_cast<unsigned>(window.y + tap.y) < static_cast<unsigned>(height)) &
           (static_cast<unsigned>(window.x + tap.x) < static_cast<unsigned>(width));
  }

  ONECU_HOST_DEVICE const EightHalves* address(const Row& window, const Cursor& tap) const {
    return input + (window.first_piece + ((tap.y * width + tap.x) * pieces + tap.piece));
  }
};

// Stores activation(C * scale + shift) as images.
struct ImageEpilogue {
  const EightFloats *scale, *shift;  // [out_pieces]
  Activation activation;
  int rows, filters, out_pieces;
  int plane;             // The pixels of one output image.
  EightHalves* output;   // [rows, out_pieces], or else null and
  float* planar_output;  // [images, filters, plane].

  ONECU_HOST_DEVICE void store(int row, int piece, float (&values)[8]) const {
    if (row >= rows || piece >= out_pieces) return;
    const EightFloats scales = scale[piece], shifts = shift[piece];
    for (int i = 0; i < 8; ++i) {
      values[i] = activate(activation, values[i] * scales.at[i] + shifts.at[i]);
    }
    if (output != nullptr) {
      output[row * out_pieces + piece] = EightHalves::rounded(values);
      return;
    }
    const int64_t image = row / plane;
    float* first = planar_output + (image * (filters - 1) + 8 * piece) * plane + row;
    for (int i = 0; i < 8; ++i) {
      if (8 * piece + i < filters) first[int64_t{i} * plane] = values[i];
    }
  }
};

struct HalfConvArgs {
  Im2colLoader input;
  HalfWeights weights;
  ImageEpilogue epilogue;
};

}  // namespace onecu
