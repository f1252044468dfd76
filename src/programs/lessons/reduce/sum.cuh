// The reduce ladder's problem: the sum of an array.
#pragma once

#include "../climb.cuh"

namespace lessons {

// Whole numbers from -4 to 4, never 0. Their sums are exact in any order, so a single value that is
// lost or counted twice shows.
struct FillWithWholeNumbers {
  unsigned long long* total;

  __device__ void operator()(float& element, int row, int column) const {
    const int value = static_cast<int>(floorf(4 * noise(0, row, column)));
    element = value < 0 ? value : value + 1;
    atomicAdd(total + column % kTotals, static_cast<long long>(element));
  }
  static constexpr int kTotals = 4096;
};

struct Sum {
  static constexpr int kThreads = 256;
  static constexpr int kLeastPartials = 1 << 16;

  // Block b writes the sum of its share of `count` values to sums[b].
  using Kernel = void (*)(const float* values, int count, float* sums);

  static const Ladder& ladder() {
    static const Ladder reduce{"reduce",
                               "reduce",
                               "TB/s",
                               peak_bytes,
                               2000000000,
                               {1 << 27},
                               {{1}, {255}, {257}, {4099}, {1000003}}};
    return reduce;
  }

  explicit Sum(const Sizes& count)
      : values(1, count[0]), partials(2, pieces(count[0], kThreads) + kLeastPartials), total(1, 1) {
    std::vector<long long> totals(FillWithWholeNumbers::kTotals);
    const size_t bytes = totals.size() * sizeof(totals[0]);
    const OwnedMatrix<unsigned long long> on_gpu(1, totals.size());
    check(cudaMemset(on_gpu.data, 0, bytes));
    values.visit(FillWithWholeNumbers{on_gpu.data});
    check(cudaMemcpy(totals.data(), on_gpu.data, bytes, cudaMemcpyDeviceToHost));
    for (const long long part : totals) expected += part;
  }

  // Runs `kernel` on the values, then on its blocks' sums, and so on until one is left.
  void reduce_with(Kernel kernel, int values_per_block) const {
    const float* from = values.data;
    for (int count = values.columns, pass = 0; from != total.data; ++pass) {
      const int blocks = pieces(count, values_per_block);
      float* to = blocks == 1 ? total.data : partials.data + pass % 2 * partials.pitch;
      kernel<<<blocks, kThreads>>>(from, count, to);
      from = to;
      count = blocks;
    }
  }

  int64_t count_wrong() const { return total.first() != expected; }
  double work() const { return 4.0 * values.columns; }

  OwnedMatrix<float> values, partials, total;
  double expected = 0;
};

}  // namespace lessons
