#include "backends/cpu/panel_product.h"

#include <cstring>

namespace onecu {
namespace cpu {
namespace {

// nvcc's device pass has no use for this code, and cannot parse vector types.
#ifndef __CUDA_ARCH__
using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// Keeps kRows x 3 vectors of sums in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere. It is
// inlined into each caller below, and so compiled for that caller's instructions.
template <class Vector, int kRows>
inline __attribute__((always_inline)) void multiply_block(const PanelProduct& product, int64_t row,
                                                          int64_t column) {
  constexpr int64_t kLanes = sizeof(Vector) / sizeof(float);
  const float* a = product.groups + (row - row % kGroupRows) * product.depth + row % kGroupRows;
  const float* b = product.panel + column;
  const Vector zero = {};
  Vector sums[kRows][3] = {};
  for (int64_t k = 0; k < product.depth; ++k, a += kGroupRows, b += kPanelColumns) {
    Vector b0, b1, b2;
    std::memcpy(&b0, b, sizeof b0);
    std::memcpy(&b1, b + kLanes, sizeof b1);
    std::memcpy(&b2, b + 2 * kLanes, sizeof b2);
    for (int i = 0; i < kRows; ++i) {
      sums[i][0] += a[i] * b0;
      sums[i][1] += a[i] * b1;
      sums[i][2] += a[i] * b2;
    }
  }
  if (product.result == PanelResult::kMaxima) {
    float* out = product.out + row * kMaximumLanes;
    for (int i = 0; i < kRows; ++i, out += kMaximumLanes) {
      Vector greatest;
      std::memcpy(&greatest, out, sizeof greatest);
      for (int j = 0; j < 3; ++j) greatest = sums[i][j] > greatest ? sums[i][j] : greatest;
      std::memcpy(out, &greatest, sizeof greatest);
    }
    return;
  }
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < 3; ++j) {
      Vector value = sums[i][j];
      if (product.result == PanelResult::kRectified) {
        value += product.bias[row + i];
        value = value < zero ? zero : value;
      }
      std::memcpy(product.out + (row + i) * kPanelColumns + column + j * kLanes, &value,
                  sizeof value);
    }
  }
}

template <class Vector, int kRows>
inline __attribute__((always_inline)) void multiply_blocks(const PanelProduct product) {
  constexpr int64_t kColumns = 3 * sizeof(Vector) / sizeof(float);
  for (int64_t row = 0; row < product.rows; row += kRows) {
    for (int64_t column = 0; column < kPanelColumns; column += kColumns) {
      multiply_block<Vector, kRows>(product, row, column);
    }
  }
}

void multiply_baseline(const PanelProduct& product) { multiply_blocks<Floats4, 4>(product); }

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) void multiply_avx2(const PanelProduct& product) {
  multiply_blocks<Floats8, 4>(product);
}

__attribute__((target("avx512f,fma"))) void multiply_avx512(const PanelProduct& product) {
  multiply_blocks<Floats16, 8>(product);
}
#endif
#endif

std::vector<InstructionSet> find_instruction_sets() {
  std::vector<InstructionSet> sets;
#ifndef __CUDA_ARCH__
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) sets.push_back({"avx512", multiply_avx512});
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", multiply_avx2});
  }
#endif
  sets.push_back({"baseline", multiply_baseline});
#endif
  return sets;
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = find_instruction_sets();
  return sets;
}

}  // namespace cpu
}  // namespace onecu
