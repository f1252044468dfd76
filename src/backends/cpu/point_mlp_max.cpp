// The fused point kernel for the CPU, in fp32. It takes one panel of points at a time through all
// layers.
#include "backends/cpu/point_mlp_max.h"

#include <algorithm>
#include <mutex>

#include "backends/cpu/panel_product.h"
#include "backends/cpu/small_layers.h"
#include "core/scalar.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

constexpr int64_t kMaxPanelsPerTask = 64;

class PanelWorker {
 public:
  PanelWorker(const PointMlpArgs& args, std::mutex& maxima_mutex)
      : args_(args),
        last_(args.layers[args.depth - 1]),
        maxima_mutex_(maxima_mutex),
        small_layers_(args),
        lane_maxima_({last_.out, kMaximumLanes}, Device::kCpu) {}

  void run(int64_t cloud, int64_t begin, int64_t end) {
    std::fill_n(lane_maxima_.data(), lane_maxima_.elements(), -INFINITY);
    bool finite = true;
    for (int64_t row = begin; row < end; row += kPanelColumns) {
      multiply_panel({last_.weight_for<float>(cloud), small_layers_.run(cloud, row, end, finite),
                      last_.out, last_.in, PanelResult::kMaxima, nullptr, lane_maxima_.data()});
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
  const PointMlpArgs& args_;
  const PackedLayer& last_;
  std::mutex& maxima_mutex_;
  SmallLayers small_layers_;
  Tensor lane_maxima_;
};

}  // namespace

void point_mlp_max(const PointMlpArgs& args) {
  const Segments& segments = args.segments;
  const int64_t even_share = ceil_div(segments.rows, int64_t{4} * thread_count() * kPanelColumns);
  const int64_t task_rows = std::min(even_share, kMaxPanelsPerTask) * kPanelColumns;
  std::mutex maxima_mutex;
  parallel_for(ceil_div(segments.rows, task_rows), [&](int64_t task) {
    PanelWorker worker(args, maxima_mutex);
    for_each_run(segments, task * task_rows, task_rows,
                 [&](int cloud, int64_t begin, int64_t end) { worker.run(cloud, begin, end); });
  });
}

}  // namespace cpu
}  // namespace onecu
