// The fused point kernel for the CPU, in fp32. Vector lanes are points: a layer turns one panel of
// [channel][48 points] into the next without reordering, and the panels stay in the L1 cache.
#include "backends/cpu/point_mlp_max.h"

#include <algorithm>
#include <mutex>

#include "backends/cpu/panel_product.h"
#include "core/scalar.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

constexpr int64_t kMaxPanelsPerTask = 64;

bool panel_is_finite(const float* panel, int64_t channels) {
  int faults = 0;  // A count with no early exit, so that the loop is vectorised.
  for (int64_t i = 0; i < channels * kPanelColumns; ++i) faults += is_finite(panel[i]) ? 0 : 1;
  return faults == 0;
}

class PanelWorker {
 public:
  PanelWorker(const PointMlpArgs& args, int64_t widest, std::mutex& maxima_mutex)
      : args_(args),
        last_(args.layers[args.depth - 1]),
        maxima_mutex_(maxima_mutex),
        panels_({2, widest, kPanelColumns}, Device::kCpu),
        lane_maxima_({last_.out, kMaximumLanes}, Device::kCpu) {}

  void run(int64_t cloud, int64_t begin, int64_t end) {
    std::fill_n(lane_maxima_.data(), lane_maxima_.elements(), -INFINITY);
    bool finite = true;
    for (int64_t row = begin; row < end; row += kPanelColumns) {
      finite = run_panel(cloud, row, end) && finite;
    }
    float* maxima = args_.maxima + cloud * args_.width;
    const std::lock_guard<std::mutex> lock(maxima_mutex_);
    for (int64_t channel = 0; channel < args_.width; ++channel) {
      const float* lanes = lane_maxima_.data() + channel * kMaximumLanes;
      maxima[channel] = std::max(maxima[channel], *std::max_element(lanes, lanes + kMaximumLanes));
    }
    if (!finite) maxima[0] = INFINITY;
  }

 private:
  bool run_panel(int64_t cloud, int64_t first_row, int64_t end) {
    float* input = panels_.data();
    float* output = input + panels_.elements() / 2;
    for (int64_t lane = 0; lane < kPanelColumns; ++lane) {
      const float* point = args_.points + std::min(first_row + lane, end - 1) * args_.channels;
      for (int64_t c = 0; c < args_.channels; ++c) input[c * kPanelColumns + lane] = point[c];
    }
    bool finite = panel_is_finite(input, args_.channels);
    for (int index = 0; index + 1 < args_.depth; ++index) {
      const PackedLayer& layer = args_.layers[index];
      multiply_panel({layer.weight_for<float>(cloud), input, layer.out, layer.in,
                      PanelResult::kRelu, layer.bias, output});
      finite = finite && panel_is_finite(output, layer.out);
      std::swap(input, output);
    }
    multiply_panel({last_.weight_for<float>(cloud), input, last_.out, last_.in,
                    PanelResult::kMaxima, nullptr, lane_maxima_.data()});
    return finite;
  }

  const PointMlpArgs& args_;
  const PackedLayer& last_;
  std::mutex& maxima_mutex_;
  Tensor panels_;
  Tensor lane_maxima_;
};

}  // namespace

void point_mlp_max(const PointMlpArgs& args) {
  int64_t widest = args.channels;
  for (int i = 0; i + 1 < args.depth; ++i) widest = std::max<int64_t>(widest, args.layers[i].out);
  const Segments& segments = args.segments;
  const int64_t even_share = ceil_div(segments.rows, int64_t{4} * thread_count() * kPanelColumns);
  const int64_t task_rows = std::min(even_share, kMaxPanelsPerTask) * kPanelColumns;
  std::mutex maxima_mutex;
  parallel_for(ceil_div(segments.rows, task_rows), [&](int64_t task) {
    PanelWorker worker(args, widest, maxima_mutex);
    const int64_t task_end = std::min(segments.rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < task_end;) {
      const int cloud = segments.find(row);
      const int64_t end = std::min(task_end, segments.end(cloud));
      worker.run(cloud, row, end);
      row = end;
    }
  });
}

}  // namespace cpu
}  // namespace onecu
