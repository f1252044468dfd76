#include "core/clouds.h"

#include <limits>
#include <utility>

namespace onecu {

Clouds::Clouds(Tensor points, const std::vector<int64_t>& offsets, const Offsets& offset_space)
    : points_(std::move(points)) {
  require(points_.rank() == 2, "clouds: points must be [rows, channels], not ", points_.shape());
  require(!offsets.empty() && offsets.front() == 0 && offsets.back() == rows() &&
              std::is_sorted(offsets.begin(), offsets.end()),
          "clouds: offsets must rise from 0 to the number of points, ", rows());
  require(offsets.size() <= static_cast<size_t>(std::numeric_limits<int>::max()),
          "clouds: too many clouds in one batch");
  const Memory memory = points_.memory() == Memory::kPinned ? Memory::kPinned : Memory::kHost;
  host_offsets_ = Offsets({static_cast<int64_t>(offsets.size())}, memory);
  std::copy(offsets.begin(), offsets.end(), host_offsets_.data());
  if (offset_space.defined()) {
    offsets_ = offset_space.slice(0, count() + 1);
    offsets_.copy_from_async(host_offsets_);
  } else if (device() == Device::kCuda) {
    offsets_ = Offsets::from_vector(offsets, host_offsets_.shape(), device());  // Does not wait.
  } else {
    offsets_ = host_offsets_;
  }
}

Clouds Clouds::part(int64_t first_cloud, int64_t clouds, int64_t first_row,
                    int64_t row_count) const {
  Clouds result;
  result.points_ = points_.slice(first_row, row_count);
  result.host_offsets_ = host_offsets_.slice(first_cloud, clouds + 1);
  result.offsets_ = offsets_.slice(first_cloud, clouds + 1);
  result.first_row_ = first_row_ + first_row;
  return result;
}

Clouds Clouds::slice(int64_t first_cloud, int64_t clouds) const {
  require(first_cloud >= 0 && clouds >= 0 && first_cloud + clouds <= count(), "clouds: ", clouds,
          " clouds from ", first_cloud, " lie outside a batch of ", count());
  const int64_t first_row = begin(first_cloud);
  return part(first_cloud, clouds, first_row, begin(first_cloud + clouds) - first_row);
}

Clouds Clouds::window(int64_t first_row, int64_t row_count) const {
  const int64_t first_cloud = owner_of_row(first_row);
  const int64_t last_cloud = owner_of_row(first_row + row_count - 1);
  return part(first_cloud, last_cloud - first_cloud + 1, first_row, row_count);
}

Clouds Clouds::with_points(Tensor points) const {
  require(points.rank() == 2 && points.size(0) == rows(), "clouds: ", points.shape(),
          " is not one row for each of ", rows(), " points");
  require_same_device("clouds", points, *this);
  Clouds result = *this;
  result.points_ = std::move(points);
  return result;
}

Clouds Clouds::to(Device target) const {
  Clouds result = *this;
  result.points_ = points_.to(target);
  result.offsets_ = offsets_.to(target);
  return result;
}

Clouds Clouds::laid_out_in(const Tensor& point_space, const Offsets& offset_space) const {
  Clouds result = *this;
  result.points_ = point_space.slice(0, points_.elements()).reshape(points_.shape());
  result.offsets_ = offset_space.slice(0, count() + 1);
  result.offsets_.copy_from_async(offsets_);
  return result;
}

}  // namespace onecu
