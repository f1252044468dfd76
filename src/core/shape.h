// The sizes of a tensor's dimensions, held inline.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <ostream>

#include "core/error.h"

namespace onecu {

constexpr int kMaxRank = 4;

// As in PyTorch, a negative `dim` counts from the end, and rank 0 is one number.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) {
    for (const int64_t size : sizes) *this = inserted(rank_, size);
  }

  int rank() const { return rank_; }
  int64_t operator[](int dim) const { return sizes_[resolve(dim)]; }
  int64_t elements() const { return product(0, rank_); }

  // Of the sizes of the dimensions from `first` up to, not including, `last`.
  int64_t product(int first, int last) const {
    int64_t result = 1;
    for (int dim = first; dim < last; ++dim) result *= sizes_[dim];
    return result;
  }

  // The non-negative form of `dim`.
  int resolve(int dim) const {
    require(dim >= -rank_ && dim < rank_, "shape ", *this, " has no dimension ", dim);
    return dim < 0 ? dim + rank_ : dim;
  }

  Shape resized(int dim, int64_t size) const { return removed(dim).inserted(resolve(dim), size); }

  Shape removed(int dim) const {
    Shape result = *this;
    for (int i = resolve(dim); i + 1 < rank_; ++i) result.sizes_[i] = sizes_[i + 1];
    --result.rank_;
    return result;
  }

  Shape inserted(int dim, int64_t size) const {
    require(rank_ < kMaxRank, "a tensor has at most ", kMaxRank, " dimensions");
    require(size >= 0, "a dimension cannot have size ", size);
    Shape result = *this;
    ++result.rank_;
    const int place = result.resolve(dim);
    for (int i = 0; i < kMaxRank; ++i) {
      if (i >= place) result.sizes_[i] = i == place ? size : sizes_[std::max(i - 1, 0)];
    }
    return result;
  }

  bool operator==(const Shape& other) const {
    return rank_ == other.rank_ && std::equal(sizes_, sizes_ + rank_, other.sizes_);
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    out << '[';
    for (int dim = 0; dim < shape.rank_; ++dim) out << (dim > 0 ? ", " : "") << shape.sizes_[dim];
    return out << ']';
  }

 private:
  int64_t sizes_[kMaxRank] = {};
  int rank_ = 0;
};

}  // namespace onecu
