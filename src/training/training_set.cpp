#include "training/training_set.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/cloud_error.h"
#include "core/thread_pool.h"

namespace onecu {
namespace {

SourceCloud survey_cloud(const Clouds& clouds, int64_t cloud, int32_t label) {
  SourceCloud source{clouds.begin(cloud), clouds.size(cloud), {}, 0, label};
  if (source.rows == 0) throw CloudError(cloud, "has no points");
  const int64_t channels = clouds.channels();
  const float* first = clouds.points().data() + source.first_row * channels;
  double sums[3] = {};
  double squares[3] = {};
  double others = 0;
  for (const float* point = first; point != first + source.rows * channels; point += channels) {
    for (int c = 0; c < 3; ++c) {
      const double offset = static_cast<double>(point[c]) - first[c];
      sums[c] += offset;
      squares[c] += offset * offset;
    }
    others = std::accumulate(point + 3, point + channels, others);
  }
  double variance = 0;
  for (int c = 0; c < 3; ++c) {
    const double mean = sums[c] / source.rows;
    source.centre[c] = static_cast<float>(first[c] + mean);
    variance += squares[c] / source.rows - mean * mean;
  }
  if (!std::isfinite(variance + others))
    throw CloudError(cloud, "has a NaN or infinite coordinate");
  source.radius = static_cast<float>(std::sqrt(std::max(variance, 0.0)));
  return source;
}

Tensor place_points(const Tensor& points, Device device, Residence residence) {
  if (device == Device::kCpu) return points;
  if (residence == Residence::kAuto && points.bytes() <= gpu_info().memory_bytes / 2) {
    return points.to(device);
  }
  if (points.memory() == Memory::kPinned) return points;
  Tensor pinned(points.shape(), Memory::kPinned);
  pinned.copy_from(points);
  return pinned;
}

}  // namespace

std::vector<SourceCloud> survey_clouds(const LabelledClouds& data, int64_t classes) {
  const Clouds& clouds = data.clouds;
  require(clouds.count() == static_cast<int64_t>(data.labels.size()), clouds.count(),
          " clouds have ", data.labels.size(), " labels");
  require(clouds.device() == Device::kCpu && clouds.channels() >= 3,
          "training needs clouds in host memory, with at least x, y and z");
  std::vector<SourceCloud> sources(clouds.count());
  parallel_for(clouds.count(), [&](int64_t cloud) {
    const int32_t label = data.labels[cloud];
    if (label < 0 || label >= classes) {
      throw CloudError(cloud,
                       concat("has label ", label, ", outside the classes 0 to ", classes - 1));
    }
    sources[cloud] = survey_cloud(clouds, cloud, label);
  });
  return sources;
}

TrainingSet::TrainingSet(const LabelledClouds& data, int64_t classes, int64_t batch_size,
                         Device device, Residence residence)
    : host_sources_(survey_clouds(data, classes)),
      sources_(TensorOf<SourceCloud>::from_vector(host_sources_, {data.clouds.count()}, device)),
      points_(place_points(data.clouds.points(), device, residence)),
      offset_space_({batch_size + 1}, device),
      offsets_(batch_size + 1),
      labels_({batch_size}, device) {
  require(batch_size >= 1 && batch_size <= count(), "cannot draw ", batch_size, " of ", count(),
          " clouds");
}

// Room for the largest clouds all in one batch.
void TrainingSet::reserve(int64_t points) {
  std::vector<int64_t> sizes;
  sizes.reserve(host_sources_.size());
  for (const SourceCloud& source : host_sources_) sizes.push_back(std::min(source.rows, points));
  const auto end = sizes.begin() + labels_.elements();
  std::partial_sort(sizes.begin(), end, sizes.end(), std::greater<>());
  const int64_t rows = std::accumulate(sizes.begin(), end, int64_t{0});
  point_space_ = Tensor({rows, points_.size(1)}, labels_.device());
  reserved_points_ = points;
  offsets_.back() = 0;  // No batch lies in the new space yet.
}

void TrainingSet::draw(RandomKey order, int64_t index, int64_t points,
                       const Augmentation& augmentation, RandomKey key) {
  const int64_t slots = labels_.elements();
  require(points >= 1 && index >= 0 && (index + 1) * slots <= count(), "there is no batch ", index,
          " of ", points, " points");
  if (points > reserved_points_) reserve(points);
  const BatchChoice choice{order, index * slots, count()};
  bool resized = false;
  for (int64_t slot = 0; slot < slots; ++slot) {
    const int64_t end = offsets_[slot] + std::min(host_sources_[choice.cloud(slot)].rows, points);
    resized = resized || end != offsets_[slot + 1];
    offsets_[slot + 1] = end;
  }
  if (resized) batch_ = Clouds(point_space_.slice(0, offsets_.back()), offsets_, offset_space_);
  draw_batch(points_, sources_, choice, augmentation, key, batch_, labels_);
}

}  // namespace onecu
