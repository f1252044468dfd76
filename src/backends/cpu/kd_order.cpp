#include "backends/cpu/kd_order.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/cpu/panel_product.h"
#include "core/scalar.h"
#include "core/thread_pool.h"

namespace onecu {
namespace cpu {
namespace {

// A larger cloud is ordered in parts, so that it can use every thread.
constexpr int64_t kMostPartRows = 1 << 17;

uint32_t float_bits(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Some rows of one cloud.
class CloudPart {
 public:
  CloudPart(const float* points, int64_t size, int64_t channels)
      : points_(points), size_(size), channels_(channels) {}

  void order() {
    drop_repeats();
    split(0, static_cast<int64_t>(order_.size()));
    order_.resize(round_up(order_.size(), kPanelColumns), uint64_t{order_.back()});
  }

  int64_t ordered_rows() const { return static_cast<int64_t>(order_.size()); }

  void copy_to(float* to) const {
    for (const uint64_t entry : order_) to = std::copy_n(point(entry), channels_, to);
  }

 private:
  const float* point(uint64_t entry) const { return points_ + (entry & 0xffffffff) * channels_; }

  void drop_repeats() {
    int bits = 1;
    while ((int64_t{1} << bits) < 2 * size_) ++bits;
    std::vector<const float*> table(size_t{1} << bits);
    for (int64_t row = 0; row < size_; ++row) {
      const float* own = point(row);
      uint64_t hash = 0;
      for (int64_t c = 0; c < channels_; ++c) {
        hash = (hash ^ hash >> 32 ^ float_bits(own[c])) * 0x9e3779b97f4a7c15;
      }
      size_t slot = hash >> (64 - bits);
      while (table[slot] != nullptr &&
             std::memcmp(table[slot], own, channels_ * sizeof *own) != 0) {
        slot = (slot + 1) % table.size();
      }
      if (table[slot] == nullptr) order_.push_back(row);
      table[slot] = own;
    }
  }

  // Judged from a sample of the points.
  int64_t most_varied_axis(int64_t begin, int64_t end) const {
    constexpr int64_t kSamples = 96;
    const int64_t step = ceil_div(end - begin, kSamples);
    int64_t axis = 0;
    double widest = 0;
    for (int64_t c = 0; c < channels_; ++c) {
      double count = 0, sum = 0, squares = 0;
      for (int64_t i = begin; i < end; i += step) {
        const double x = point(order_[i])[c] - point(order_[begin])[c];
        count += 1, sum += x, squares += x * x;
      }
      if (count * squares - sum * sum > widest) widest = count * squares - sum * sum, axis = c;
    }
    return axis;
  }

  void split(int64_t begin, int64_t end) {
    if (end - begin <= kPanelColumns) return;
    const int64_t axis = most_varied_axis(begin, end);
    // These integers have the order of the floats, and give a NaN a place too.
    for (int64_t i = begin; i < end; ++i) {
      const uint32_t bits = float_bits(point(order_[i])[axis]);
      const uint64_t key = bits >> 31 == 0 ? bits | 0x80000000 : ~bits;
      order_[i] = key << 32 | (order_[i] & 0xffffffff);
    }
    const int64_t middle = begin + ceil_div(end - begin, 2 * kPanelColumns) * kPanelColumns;
    std::nth_element(order_.begin() + begin, order_.begin() + middle, order_.begin() + end);
    split(begin, middle);
    split(middle, end);
  }

  const float* points_;
  int64_t size_, channels_;
  std::vector<uint64_t> order_;  // A row in the low half, and a key to sort by above it.
};

}  // namespace

Clouds in_kd_order(const Clouds& clouds) {
  const int64_t channels = clouds.channels();
  std::vector<CloudPart> parts;
  std::vector<size_t> first_parts{0};
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    const int64_t size = clouds.size(cloud), count = ceil_div(size, kMostPartRows);
    for (int64_t part = 0; part < count; ++part) {
      const int64_t begin = size * part / count, end = size * (part + 1) / count;
      parts.emplace_back(clouds.points().data() + (clouds.begin(cloud) + begin) * channels,
                         end - begin, channels);
    }
    first_parts.push_back(parts.size());
  }
  const auto part_count = static_cast<int64_t>(parts.size());
  parallel_for(part_count, [&](int64_t part) { parts[part].order(); });

  std::vector<int64_t> first_rows{0}, offsets(first_parts.size());
  for (const CloudPart& part : parts) first_rows.push_back(first_rows.back() + part.ordered_rows());
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = first_rows[first_parts[i]];
  const Tensor points({first_rows.back(), channels}, Device::kCpu);
  parallel_for(part_count, [&](int64_t part) {
    parts[part].copy_to(points.data() + first_rows[part] * channels);
  });
  return {points, offsets};
}

}  // namespace cpu
}  // namespace onecu
