// The CPU's one inner loop, built for AVX-512, AVX2 and the baseline, and picked at run time: the
// course's compile line has no -march.
#pragma once

#include <cstdint>
#include <vector>

namespace onecu {
namespace cpu {

constexpr int kGroupRows = 8;
constexpr int kPanelColumns = 48;
constexpr int kMaximumLanes = 16;
static_assert(kPanelColumns % kMaximumLanes == 0, "a row of a panel is whole vectors");

enum class PanelResult {
  kAccumulators,  // out[row][48] = accumulators
  kRelu,          // out[row][48] = relu(accumulators + bias[row])
  kMaxima,        // out[row][16] is raised, so that its greatest is at least every sum of the row.
};

// accumulators[rows, 48] = A[rows, depth] B[depth, 48]. Each sum runs over the depth in order.
struct PanelProduct {
  const float* groups;  // A, as [rows / 8][depth][8].
  const float* panel;   // B, as [depth][48].
  int64_t rows;         // A multiple of 8.
  int64_t depth;
  PanelResult result;
  const float* bias;
  float* out;
  const int* chosen = nullptr;  // If not null, row i of the product takes row chosen[i] of A.
};

struct InstructionSet {
  const char* name;
  void (*multiply)(const PanelProduct&);
};

// Those that this processor runs, widest first.
const std::vector<InstructionSet>& instruction_sets();

inline void multiply_panel(const PanelProduct& product) {
  instruction_sets().front().multiply(product);
}

}  // namespace cpu
}  // namespace onecu
