// The packed form in which tensor-core layers hand each other their rows.
#pragma once

#include <algorithm>
#include <utility>

#include "graph/plan.h"
#include "ops/points/half_linear.h"

namespace onecu {

constexpr const char* kHalfMatrixForm = "HalfMatrix";

struct PackedHalfMatrix : PackedValue {
  explicit PackedHalfMatrix(HalfMatrix rows) : matrix(std::move(rows)) {}
  Tensor unpack() const override { return to_tensor(matrix); }

  HalfMatrix matrix;
};

// A step that takes this form takes it for any of its inputs.
inline bool is_only_taken_as_half(const Site& site) {
  return !site.is_output &&
         std::all_of(site.readers.begin(), site.readers.end(),
                     [](const Step* reader) { return reader->takes == kHalfMatrixForm; });
}

}  // namespace onecu
