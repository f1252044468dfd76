// The pruning of tile_bounds.h on the CPU. A tile is a panel of 48 points. A thread keeps the h of
// twelve tiles, whose models then fill one panel. Since h is known before the bound is needed, the
// models are fitted to it, and the floors rise as tiles are finished.
#include "backends/cpu/point_mlp_max_pruned.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>
#include <vector>

#include "backends/cpu/panel_model.h"
#include "backends/cpu/point_mlp_max.h"
#include "backends/cpu/small_layers.h"
#include "core/scalar.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

constexpr int64_t kTilesAtOnce = kPanelColumns / PanelModel::kRows;
constexpr int64_t kRowsAtOnce = kTilesAtOnce * kPanelColumns;
constexpr int64_t kMostRowsPerTask = 8 * kRowsAtOnce;
constexpr int64_t kRowsPerSample = 2 * kPanelColumns;

// Runs the dense kernel on a few points of each cloud, and returns how many.
int64_t find_floors(const PointMlpArgs& args) {
  std::vector<float> samples;
  std::vector<int64_t> offsets{0};
  for (int cloud = 0; cloud < args.segments.count; ++cloud) {
    const int64_t begin = args.segments.begin(cloud), size = args.segments.end(cloud) - begin;
    const int64_t count = round_up(ceil_div(size, kRowsPerSample), kPanelColumns);
    for (int64_t i = 0; i < count; ++i) {
      const float* point = args.points + (begin + size * i / count) * args.channels;
      samples.insert(samples.end(), point, point + args.channels);
    }
    offsets.push_back(offsets.back() + count);
  }
  PointMlpArgs on_samples = args;
  on_samples.points = samples.data();
  on_samples.segments = {offsets.data(), 0, offsets.back(), args.segments.count};
  point_mlp_max(on_samples);
  return offsets.back();
}

class TileWorker {
 public:
  TileWorker(const PointMlpArgs& args, const std::vector<float>& norms, std::mutex& maxima_mutex)
      : args_(args),
        last_(args.layers[args.depth - 1]),
        norms_(norms),
        largest_norm_(*std::max_element(norms.begin(), norms.end())),
        maxima_mutex_(maxima_mutex),
        small_layers_(args),
        model_(args.channels, last_.in),
        panels_({kTilesAtOnce + 1, last_.in, kPanelColumns}, Device::kCpu),
        products_({last_.out, kPanelColumns}, Device::kCpu),
        lane_maxima_({last_.out, kMaximumLanes}, Device::kCpu),
        maxima_(args.width),
        open_(kTilesAtOnce, std::vector<int>(last_.out + 1)) {
    std::fill_n(panel(kTilesAtOnce), last_.in * kPanelColumns, 0.0F);
  }

  // Returns how many products it made.
  int64_t run(int64_t cloud, int64_t begin, int64_t end) {
    std::fill(maxima_.begin(), maxima_.end(), -INFINITY);
    int64_t channels = 0;
    bool finite = true;
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      const int64_t tiles = std::min(kRowsAtOnce, end - row) / kPanelColumns;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        fit_tile(cloud, row + tile * kPanelColumns, tile, finite);
      }
      share_maxima(cloud);
      list_open_channels(cloud);
      for (int64_t tile = 0; tile < tiles; ++tile) channels += finish_tile(cloud, tile);
    }
    if (!finite) maxima_[0] = INFINITY;
    share_maxima(cloud);
    return channels * kPanelColumns;
  }

 private:
  // The last one holds the models: column 12 k + t is m_k of tile t.
  float* panel(int64_t tile) const { return panels_.data() + tile * last_.in * kPanelColumns; }

  void fit_tile(int64_t cloud, int64_t row, int64_t tile, bool& finite) {
    const float* h = small_layers_.run(cloud, row, row + kPanelColumns, finite);
    std::copy_n(h, last_.in * kPanelColumns, panel(tile));
    model_.fit(args_.points + row * args_.channels, h);
    for (int k = 0; k < PanelModel::kRows; ++k) {
      float* column = panel(kTilesAtOnce) + k * kTilesAtOnce + tile;
      for (int64_t j = 0; j < last_.in; ++j) column[j * kPanelColumns] = model_.row(k)[j];
    }
    // A sum that might overflow on its way must be made.
    const bool in_range = model_.length() * largest_norm_ < std::numeric_limits<float>::max() / 2;
    residuals_[tile] = in_range ? model_.residual() : NAN;
  }

  void share_maxima(int64_t cloud) {
    float* shared = args_.maxima + cloud * args_.width;
    const std::lock_guard<std::mutex> lock(maxima_mutex_);
    for (int j = 0; j < args_.width; ++j) shared[j] = maxima_[j] = std::max(shared[j], maxima_[j]);
  }

  void list_open_channels(int64_t cloud) {
    multiply_panel({last_.weight_for<float>(cloud), panel(kTilesAtOnce), last_.out, last_.in,
                    PanelResult::kAccumulators, nullptr, products_.data()});
    std::fill_n(open_counts_, kTilesAtOnce, 0);
    for (int j = 0; j < args_.width; ++j) {
      const float* sums = products_.data() + int64_t{j} * kPanelColumns;
      float bounds[kTilesAtOnce];
      // The last term covers products that underflow.
      for (int64_t t = 0; t < kTilesAtOnce; ++t) {
        bounds[t] = sums[t] + std::fabs(sums[kTilesAtOnce + t]) +
                    std::fabs(sums[2 * kTilesAtOnce + t]) + std::fabs(sums[3 * kTilesAtOnce + t]) +
                    norms_[j] * residuals_[t] + std::numeric_limits<float>::min();
      }
      for (int64_t t = 0; t < kTilesAtOnce; ++t) {
        open_[t][open_counts_[t]] = j;
        open_counts_[t] += bounds[t] < maxima_[j] ? 0 : 1;
      }
    }
  }

  // Returns how many channels were open.
  int64_t finish_tile(int64_t cloud, int64_t tile) {
    const int64_t count = open_counts_[tile], rows = round_up(count, kGroupRows);
    int* const open = open_[tile].data();
    std::fill(open + count, open + rows, 0);
    std::fill_n(lane_maxima_.data(), rows * kMaximumLanes, -INFINITY);
    multiply_panel({last_.weight_for<float>(cloud), panel(tile), rows, last_.in,
                    PanelResult::kMaxima, nullptr, lane_maxima_.data(), open});
    for (int64_t i = 0; i < count; ++i) {
      const float* lanes = lane_maxima_.data() + i * kMaximumLanes;
      float& maximum = maxima_[open[i]];
      for (int lane = 0; lane < kMaximumLanes; ++lane) maximum = std::max(maximum, lanes[lane]);
    }
    return count;
  }

  const PointMlpArgs& args_;
  const PackedLayer& last_;
  const std::vector<float>& norms_;
  const float largest_norm_;
  std::mutex& maxima_mutex_;
  SmallLayers small_layers_;
  PanelModel model_;
  Tensor panels_, products_, lane_maxima_;
  std::vector<float> maxima_;
  std::vector<std::vector<int>> open_;
  int64_t open_counts_[kTilesAtOnce] = {};
  float residuals_[kTilesAtOnce] = {};
};

}  // namespace

int64_t point_mlp_max_pruned(const PointMlpArgs& args, const float* inverse_norms) {
  std::atomic<int64_t> products(find_floors(args) * args.width);
  std::vector<float> norms(args.width);
  for (int j = 0; j < args.width; ++j) {
    norms[j] = 1 / inverse_norms[j] + std::numeric_limits<float>::min();
  }
  const Segments& segments = args.segments;
  const int64_t even_share = ceil_div(segments.rows, int64_t{4} * thread_count());
  const int64_t task_rows = std::min(round_up(even_share, kRowsAtOnce), kMostRowsPerTask);
  std::mutex maxima_mutex;
  parallel_for(ceil_div(segments.rows, task_rows), [&](int64_t task) {
    TileWorker worker(args, norms, maxima_mutex);
    for_each_run(segments, task * task_rows, task_rows, [&](int cloud, int64_t begin, int64_t end) {
      products += worker.run(cloud, begin, end);
    });
  });
  return products;
}

}  // namespace cpu
}  // namespace onecu
