#include "backends/cpu/panel_product.h"

// Code so marked is compiled anew in each caller, for that caller's instructions.
#define ONECU_INLINE inline __attribute__((always_inline))

namespace onecu {
namespace cpu {
namespace {

// nvcc's device pass has no use for this code, and cannot parse vector types.
#ifndef __CUDA_ARCH__
using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// A vector at any address. gcc 7 would turn a memcpy into 16-byte moves through the stack.
template <class Vector>
struct __attribute__((packed, may_alias)) InMemory {
  Vector value;
};

template <class Vector>
ONECU_INLINE void store_sums(const Vector& accumulators, const PanelProduct& product, int64_t row,
                             int64_t column) {
  const bool maxima = product.result == PanelResult::kMaxima;
  auto* out = reinterpret_cast<InMemory<Vector>*>(
      product.out + (maxima ? row * kMaximumLanes : row * kPanelColumns + column));
  if (maxima) {
    const Vector before = out->value;
    out->value = accumulators > before ? accumulators : before;
  } else if (product.result == PanelResult::kRelu) {
    const Vector zero = {};
    const Vector shifted = accumulators + product.bias[row];
    out->value = shifted < zero ? zero : shifted;
  } else {
    out->value = accumulators;
  }
}

// Keeps kRows x 3 vectors of sums in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
template <class Vector, int kRows, bool kGathers>
ONECU_INLINE void multiply_block(const PanelProduct& product, int64_t row, int64_t column) {
  constexpr int64_t kLanes = sizeof(Vector) / sizeof(float);
  const float* a[kRows];
  for (int i = 0; i < kRows; ++i) {
    const int64_t first = kGathers ? product.chosen[row + i] : row;
    a[i] = product.groups + (first - first % kGroupRows) * product.depth + first % kGroupRows +
           (kGathers ? 0 : i);
  }
  const float* b = product.panel + column;
  Vector accumulators[kRows][3] = {};
  for (int64_t k = 0; k < product.depth; ++k, b += kPanelColumns) {
    const auto* lanes = reinterpret_cast<const InMemory<Vector>*>(b);
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < 3; ++j) accumulators[i][j] += a[i][k * kGroupRows] * lanes[j].value;
    }
  }
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < 3; ++j)
      store_sums(accumulators[i][j], product, row + i, column + j * kLanes);
  }
}

template <class Vector, int kRows>
ONECU_INLINE void multiply_blocks(const PanelProduct product) {
  constexpr int64_t kColumns = 3 * sizeof(Vector) / sizeof(float);
  for (int64_t row = 0; row < product.rows; row += kRows) {
    for (int64_t column = 0; column < kPanelColumns; column += kColumns) {
      if (product.chosen == nullptr) {
        multiply_block<Vector, kRows, false>(product, row, column);
      } else {
        multiply_block<Vector, kRows, true>(product, row, column);
      }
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
