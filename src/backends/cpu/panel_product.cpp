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

// One row of a block: three vectors of sums. The rows are a recursive type rather than an array,
// because gcc 7 keeps an array of vectors in memory.
template <class Vector, int kRows>
struct Sums {
  Vector s0 = {}, s1 = {}, s2 = {};
  Sums<Vector, kRows - 1> below;

  ONECU_INLINE void add(const float* a, const Vector& b0, const Vector& b1, const Vector& b2) {
    s0 += *a * b0;
    s1 += *a * b1;
    s2 += *a * b2;
    below.add(a + 1, b0, b1, b2);
  }

  ONECU_INLINE void store(const PanelProduct& product, int64_t row, int64_t column) {
    if (product.result == PanelResult::kMaxima) {
      auto* out = reinterpret_cast<InMemory<Vector>*>(product.out + row * kMaximumLanes);
      const Vector before = out->value;
      s0 = s1 > s0 ? s1 : s0;
      s2 = before > s2 ? before : s2;
      out->value = s2 > s0 ? s2 : s0;
    } else {
      if (product.result == PanelResult::kRectified) {
        rectify_lanes(s0, product.bias[row]);
        rectify_lanes(s1, product.bias[row]);
        rectify_lanes(s2, product.bias[row]);
      }
      auto* out = reinterpret_cast<InMemory<Vector>*>(product.out + row * kPanelColumns + column);
      out[0].value = s0;
      out[1].value = s1;
      out[2].value = s2;
    }
    below.store(product, row + 1, column);
  }

  ONECU_INLINE static void rectify_lanes(Vector& sums, float bias) {
    const Vector zero = {};
    sums += bias;
    sums = sums < zero ? zero : sums;
  }
};

template <class Vector>
struct Sums<Vector, 0> {
  template <class... Ignored>
  ONECU_INLINE void add(const Ignored&... /*unused*/) {}
  template <class... Ignored>
  ONECU_INLINE void store(const Ignored&... /*unused*/) {}
};

// Keeps kRows x 3 vectors of sums in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
template <class Vector, int kRows>
ONECU_INLINE void multiply_block(const PanelProduct& product, int64_t row, int64_t column) {
  const float* a = product.groups + (row - row % kGroupRows) * product.depth + row % kGroupRows;
  const float* b = product.panel + column;
  Sums<Vector, kRows> sums;
  for (int64_t k = 0; k < product.depth; ++k, a += kGroupRows, b += kPanelColumns) {
    const auto* lanes = reinterpret_cast<const InMemory<Vector>*>(b);
    const Vector b0 = lanes[0].value, b1 = lanes[1].value, b2 = lanes[2].value;
    sums.add(a, b0, b1, b2);
  }
  sums.store(product, row, column);
}

template <class Vector, int kRows>
ONECU_INLINE void multiply_blocks(const PanelProduct product) {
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
