// The dense operand is repacked once. A task gathers a panel of 48 columns from the window
// operand, and takes every row past it.
#include "backends/cpu/implicit_gemm.h"

#include <algorithm>

#include "backends/cpu/panel_product.h"
#include "core/tensor.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

void pack_dense_group(const ImplicitGemmArgs& args, int run, int top, float* group) {
  for (int k = 0; k < args.run_length(run); ++k) {
    const PlaneIndex index = args.depth.split(run * args.run_depth + k);
    const float* first = args.dense.data + args.dense.along.offset(index);
    for (int row = top; row < top + kGroupRows; ++row) {
      *group++ = row < args.rows ? first[row * args.dense.row_step] : 0.0F;
    }
  }
}

void gather_window_panel(const ImplicitGemmArgs& args, int run, int left, int width, float* panel) {
  const WindowOperand window = args.window;
  WindowPlace columns[kPanelColumns];
  for (int j = 0; j < kPanelColumns; ++j) {
    columns[j] = window.of_column(args.columns.split(left + std::min(j, width - 1)));
  }
  for (int k = 0; k < args.run_length(run); ++k) {
    const WindowPlace depth = window.of_depth(args.depth.split(run * args.run_depth + k));
    for (const WindowPlace& column : columns) {
      *panel++ = window.holds(depth, column) ? window.data[depth.offset + column.offset] : 0.0F;
    }
  }
}

void scatter_window_sums(const ImplicitGemmArgs args, int run, int left, int width,
                         const float* accumulators) {
  float* results[kPanelColumns];
  for (int j = 0; j < width; ++j) results[j] = args.result(run, left + j);
  for (int row = 0; row < args.rows; ++row, accumulators += kPanelColumns) {
    for (int j = 0; j < width; ++j)
      results[j][row * args.out.row_step] = args.finish(row, accumulators[j]);
  }
}

}  // namespace

void implicit_gemm(const ImplicitGemmArgs& args) {
  const int64_t groups = ceil_div(args.rows, kGroupRows);
  const int64_t rows = groups * kGroupRows;
  const Tensor packed({rows, args.depth.count}, Device::kCpu);
  const auto packed_run = [&](int run) { return packed.data() + rows * run * args.run_depth; };
  parallel_for(args.runs * groups, [&](int64_t task) {
    const int run = task / groups;
    const int64_t top = task % groups * kGroupRows;
    pack_dense_group(args, run, top, packed_run(run) + top * args.run_length(run));
  });

  const int64_t panels = ceil_div(args.columns.count, kPanelColumns);
  parallel_for(args.runs * panels, [&](int64_t task) {
    const int run = task / panels;
    const int left = task % panels * kPanelColumns;
    const int width = std::min(args.columns.count - left, int{kPanelColumns});
    const Tensor panel({args.run_length(run), kPanelColumns}, Device::kCpu);
    const Tensor accumulators({rows, kPanelColumns}, Device::kCpu);
    gather_window_panel(args, run, left, width, panel.data());
    multiply_panel({packed_run(run), panel.data(), rows, panel.size(0), PanelResult::kAccumulators,
                    nullptr, accumulators.data()});
    scatter_window_sums(args, run, left, width, accumulators.data());
  });
}

}  // namespace cpu
}  // namespace onecu
