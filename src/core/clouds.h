// A ragged batch: the points of all clouds in one tensor, with no cropping and no padding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/config.h"
#include "core/tensor.h"

namespace onecu {

// What a kernel sees of a batch: cloud c owns rows begin(c) up to begin(c + 1).
struct Segments {
  const int64_t* offsets;  // [count + 1], in the rows of the batch that this one was cut from.
  int64_t first_row;       // Where this one starts in those rows.
  int64_t rows;
  int count;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const {
    const int64_t row = offsets[cloud] - first_row;
    return row < 0 ? 0 : (row > rows ? rows : row);
  }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return begin(cloud + 1); }

  // The last cloud for which begin(cloud) + cloud * gap is at most `position`. With no gap, that
  // is the owner of row `position`.
  ONECU_HOST_DEVICE int find(int64_t position, int64_t gap = 0) const {
    int low = 0;
    int high = count - 1;
    while (low < high) {
      const int middle = low + (high - low + 1) / 2;
      if (begin(middle) + middle * gap <= position) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }
};

class Clouds {
 public:
  using Offsets = TensorOf<int64_t>;

  Clouds() = default;
  // `points` is [rows, channels], on either device. Cloud c owns the rows from offsets[c] up to
  // offsets[c + 1]; the offsets rise from 0 to rows.
  // With an `offset_space` beside the points, the copy of the offsets is queued into its front, and
  // nothing waits for the device.
  Clouds(Tensor points, const std::vector<int64_t>& offsets, const Offsets& offset_space = {});

  const Tensor& points() const { return points_; }
  Device device() const { return points_.device(); }
  int64_t count() const { return std::max<int64_t>(host_offsets_.elements() - 1, 0); }
  int64_t rows() const { return points_.size(0); }
  int64_t channels() const { return points_.size(1); }
  int64_t begin(int64_t cloud) const { return segments_at(host_offsets_).begin(cloud); }
  int64_t size(int64_t cloud) const { return begin(cloud + 1) - begin(cloud); }
  int64_t owner_of_row(int64_t row) const { return segments_at(host_offsets_).find(row); }
  // Readable on device().
  Segments segments() const { return segments_at(offsets_); }

  // Views: whole clouds; a run of rows, whose first and last cloud may be partial; and the same
  // clouds with other values for each point.
  Clouds slice(int64_t first_cloud, int64_t clouds) const;
  Clouds window(int64_t first_row, int64_t row_count) const;
  Clouds with_points(Tensor points) const;

  Clouds to(Device target) const;
  // Clouds of the same sizes in the front of two flat tensors. It queues the copy of the offsets,
  // and leaves the points to the caller.
  Clouds laid_out_in(const Tensor& point_space, const Offsets& offset_space) const;

 private:
  Segments segments_at(const Offsets& offsets) const {
    return {offsets.data(), first_row_, rows(), static_cast<int>(count())};
  }
  Clouds part(int64_t first_cloud, int64_t clouds, int64_t first_row, int64_t row_count) const;

  Tensor points_;
  Offsets host_offsets_;
  Offsets offsets_;  // The same numbers, beside the points.
  int64_t first_row_ = 0;
};

// Calls visit(piece, index of its first cloud) for runs of at most `max_rows` rows, each moved to
// `device` if need be. This is what bounds the memory that a cloud of any size takes.
template <class Visit>
void for_each_piece(const Clouds& clouds, Device device, int64_t max_rows, const Visit& visit) {
  for (int64_t row = 0; row < clouds.rows(); row += max_rows) {
    const Clouds piece = clouds.window(row, std::min(max_rows, clouds.rows() - row));
    visit(piece.to(device), clouds.owner_of_row(row));
  }
}

}  // namespace onecu
