// The implicit matrix product that all three directions of a convolution come to:
//
//   out(row, column) = activation(sum over depth of dense(row, depth) window(depth, column) + bias)
//
// No matrix is laid out. Each index is walked along an Axis, and an element's place is the sum of
// its two indices' places. Offsets are 32-bit.
#pragma once

#include <cstdint>

#include "core/scalar.h"

namespace onecu {

// Divides numbers from 0 to 2^31 - 1 with one multiplication.
class Divisor {
 public:
  explicit Divisor(int64_t value = 1) : value_(static_cast<int>(value > 0 ? value : 1)) {
    while ((int64_t{1} << (shift_ - 31)) < value_) ++shift_;
    multiplier_ = static_cast<uint32_t>((uint64_t{1} << shift_) / value_ + 1);
  }

  ONECU_HOST_DEVICE int value() const { return value_; }
  ONECU_HOST_DEVICE int quotient(int number) const {
    return static_cast<int>(uint64_t{multiplier_} * static_cast<uint32_t>(number) >> shift_);
  }

 private:
  int value_;
  int shift_ = 31;
  uint32_t multiplier_;
};

// An index into planes of rows, such as (image, y, x) or (channel, filter row, filter column).
struct PlaneIndex {
  int plane, y, x;
};

struct Axis {
  int count;
  Divisor height, width;

  ONECU_HOST_DEVICE PlaneIndex split(int index) const {
    const int line = width.quotient(index);
    const int plane = height.quotient(line);
    return {plane, line - plane * height.value(), index - line * width.value()};
  }
};

// How far one step of each part of a PlaneIndex moves in a tensor.
struct Steps {
  int plane, y, x;

  ONECU_HOST_DEVICE int offset(PlaneIndex i) const { return i.plane * plane + i.y * y + i.x * x; }
};

// A place in the window operand: y and x within its plane, and the offset that includes them.
struct WindowPlace {
  int offset, y, x;
};

struct WindowOperand {
  const float* data;
  int height, width;     // Outside these, an element is zero.
  int top, left;         // Where depth 0 of column 0 lies.
  Steps depth, columns;  // The planes' in elements, the others' in pixels.

  ONECU_HOST_DEVICE WindowPlace of_depth(PlaneIndex i) const { return place(depth, i, 0, 0); }
  ONECU_HOST_DEVICE WindowPlace of_column(PlaneIndex i) const {
    return place(columns, i, top, left);
  }
  ONECU_HOST_DEVICE bool holds(WindowPlace a, WindowPlace b) const {
    return static_cast<unsigned>(a.y + b.y) < static_cast<unsigned>(height) &&
           static_cast<unsigned>(a.x + b.x) < static_cast<unsigned>(width);
  }

 private:
  ONECU_HOST_DEVICE WindowPlace place(Steps steps, PlaneIndex i, int y, int x) const {
    y += i.y * steps.y;
    x += i.x * steps.x;
    return {i.plane * steps.plane + y * width + x, y, x};
  }
};

// Rows lie evenly apart; `along` is for the other index.
template <class T>
struct RowsOperand {
  T* data;
  int row_step;
  Steps along;
};

struct ImplicitGemmArgs {
  int rows;
  Axis columns, depth;
  RowsOperand<const float> dense;
  WindowOperand window;
  RowsOperand<float> out;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  // The depth is cut into `runs` runs of `run_depth`, a multiple of 4, whose results lie
  // rows * columns apart.
  int runs = 1;
  int run_depth = INT32_MAX;

  ONECU_HOST_DEVICE int run_length(int run) const {
    const int left = depth.count - run * run_depth;
    return left < run_depth ? left : run_depth;
  }
  ONECU_HOST_DEVICE float* result(int run, int column) const {
    return out.data + int64_t{run} * rows * columns.count + out.along.offset(columns.split(column));
  }
  ONECU_HOST_DEVICE float finish(int row, float sum) const {
    return activate(activation, bias != nullptr ? sum + bias[row] : sum);
  }
};

}  // namespace onecu
