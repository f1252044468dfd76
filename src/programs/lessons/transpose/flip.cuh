// The transpose ladder's problem: out(column, row) = in(row, column).
#pragma once

#include "../climb.cuh"

namespace lessons {

struct IsFlippedNoise {
  __device__ bool operator()(float value, int row, int column) const {
    return value == noise(0, column, row);
  }
};

struct Flip {
  static const Ladder& ladder() {
    static const Ladder transpose{"transpose",
                                  "transpose",
                                  "TB/s",
                                  peak_bytes,
                                  1000000,
                                  {8192, 8192},
                                  {{1, 1}, {65, 127}, {1000, 3}, {64, 513}}};
    return transpose;
  }

  explicit Flip(const Sizes& sizes) : in(sizes[0], sizes[1]), out(sizes[1], sizes[0]) {
    in.visit(FillWithNoise{0});
  }

  int64_t count_wrong() const { return lessons::count_wrong(out, IsFlippedNoise{}); }
  double work() const { return 8.0 * in.rows * in.columns; }

  // A block for each square of the input, with x down it, and so along the output's rows.
  dim3 tiles(int edge) const { return dim3(pieces(in.rows, edge), pieces(in.columns, edge)); }

  OwnedMatrix<float> in, out;
};

}  // namespace lessons
