// Per-point values in fp16, as the training kernels store them.
#pragma once

#include <cstdint>

#include "core/config.h"

namespace onecu {
namespace cuda {

constexpr int kMaxHalfWidth = 128;
constexpr int kMaxSplitWidth = 8;

// [rows, stride], with zeros past `width`. A stored value is the true one times *scale.
struct HalfRows {
  uint16_t* data;
  int width;
  int stride;          // 16, 64 or 128.
  bool split;          // Column j + 8 holds what rounding took from column j.
  const float* scale;  // A power of two; null for 1.
  // If not null, the matrix is sparse: a row whose entry here is negative is zero, and not stored.
  const int32_t* owners;
  // The rows that were written last are likely in the L2 cache, so the next kernel starts there.
  bool written_from_the_end;

  ONECU_HOST_DEVICE float scaled_by() const { return scale != nullptr ? *scale : 1.0F; }
  // The true column that a stored one contributes to.
  ONECU_HOST_DEVICE int true_column(int stored) const {
    return split ? stored % kMaxSplitWidth : stored;
  }
};

// Fills `result` from fp32 `values` [rows, result.width].
void round_to_half_rows(const float* values, int64_t rows, const HalfRows& result);

// The other way, for rows that are not split.
void widen_half_rows(const HalfRows& source, int64_t rows, float* values);

}  // namespace cuda
}  // namespace onecu
