#pragma once

namespace onecu {

// Of a product's operands. Sums are always fp32.
enum class Precision { kFp16, kFp32 };

inline const char* to_string(Precision precision) {
  return precision == Precision::kFp16 ? "fp16" : "fp32";
}

}  // namespace onecu
