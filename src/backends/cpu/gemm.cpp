// b is repacked once into panels of 48 columns. A task then repacks a strip of a's rows and takes
// it past some of the panels.
#include "backends/cpu/gemm.h"

#include <algorithm>

#include "backends/cpu/panel_product.h"
#include "core/tensor.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

constexpr int64_t kStripRows = 64;
constexpr int64_t kPanelsPerTask = 6;

void pack_panel(const GemmArgs& args, int64_t batch, int64_t left, float* panel) {
  for (int64_t k = 0; k < args.k; ++k) {
    for (int64_t j = 0; j < kPanelColumns; ++j) {
      *panel++ = left + j < args.n ? args.b.at(batch, k, left + j) : 0.0F;
    }
  }
}

void pack_strip(const GemmArgs& args, int64_t batch, int64_t top, int64_t rows, float* groups) {
  for (int64_t first = top; first < top + rows; first += kGroupRows) {
    for (int64_t k = 0; k < args.k; ++k) {
      for (int64_t row = first; row < first + kGroupRows; ++row) {
        *groups++ = row < args.m ? args.a.at(batch, row, k) : 0.0F;
      }
    }
  }
}

void store_sums(const GemmArgs args, int64_t batch, int64_t top, int64_t left,
                const float* accumulators) {
  const int64_t rows = std::min(args.m - top, kStripRows);
  const int64_t columns = std::min<int64_t>(args.n - left, kPanelColumns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      args.finish(batch, top + i, left + j, accumulators[i * kPanelColumns + j]);
    }
  }
}

}  // namespace

void gemm(const GemmArgs& args) {
  const int64_t panel_count = ceil_div(args.n, kPanelColumns);
  const int64_t panel_floats = args.k * kPanelColumns;
  const int64_t b_count = args.b.batch_stride == 0 ? 1 : args.batches;
  const Tensor panels({b_count, panel_count, panel_floats}, Device::kCpu);
  parallel_for(b_count * panel_count, [&](int64_t task) {
    pack_panel(args, task / panel_count, task % panel_count * kPanelColumns,
               panels.data() + task * panel_floats);
  });

  const int64_t down = ceil_div(args.m, kStripRows);
  const int64_t across = ceil_div(panel_count, kPanelsPerTask);
  parallel_for(args.batches * down * across, [&](int64_t task) {
    const int64_t batch = task / across / down;
    const int64_t top = task / across % down * kStripRows;
    const int64_t rows = round_up(std::min(args.m - top, kStripRows), kGroupRows);
    const Tensor groups({rows, args.k}, Device::kCpu);
    pack_strip(args, batch, top, rows, groups.data());
    const int64_t first = task % across * kPanelsPerTask;
    for (int64_t index = first; index < std::min(panel_count, first + kPanelsPerTask); ++index) {
      alignas(64) float accumulators[kStripRows * kPanelColumns];
      const float* panel = panels.data() + (batch % b_count * panel_count + index) * panel_floats;
      multiply_panel(
          {groups.data(), panel, rows, args.k, PanelResult::kAccumulators, nullptr, accumulators});
      store_sums(args, batch, top, index * kPanelColumns, accumulators);
    }
  });
}

}  // namespace cpu
}  // namespace onecu
