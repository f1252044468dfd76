#include "ops/sample.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/for_each.h"
#include "core/random.h"

namespace onecu {
namespace {

struct SampleRow {
  Segments source, sample;
  const float* points;
  float* result;
  int64_t channels;
  RandomKey key;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const int cloud = sample.find(row);
    const int64_t size = source.end(cloud) - source.begin(cloud);
    auto pick = static_cast<uint64_t>(row - sample.begin(cloud));
    if (size > sample.end(cloud) - sample.begin(cloud)) pick = key.fork(size).shuffled(pick, size);
    const float* point = points + (source.begin(cloud) + pick) * channels;
    for (int64_t c = 0; c < channels; ++c) result[row * channels + c] = point[c];
  }
};

struct KeepFault {
  Segments source, sample;
  const float* points;
  float* result;
  int64_t channels;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    bool finite = true;
    for (int64_t c = 0; c < channels; ++c) finite &= is_finite(points[row * channels + c]);
    if (!finite) result[sample.begin(source.find(row)) * channels] = NAN;
  }
};

}  // namespace

Clouds sample_points(const Clouds& clouds, int64_t points, uint64_t seed) {
  require(points > 0, "sample: cannot keep ", points, " points of a cloud");
  std::vector<int64_t> offsets{0};
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    offsets.push_back(offsets.back() + std::min(points, clouds.size(cloud)));
  }
  Clouds sample(Tensor({offsets.back(), clouds.channels()}, clouds.points().memory()), offsets);
  for_each(clouds.device(), sample.rows(),
           SampleRow{clouds.segments(), sample.segments(), clouds.points().data(),
                     sample.points().data(), clouds.channels(), RandomKey(seed)});
  return sample;
}

void keep_faults(const Clouds& clouds, const Clouds& sample) {
  require_same_device("sample", clouds, sample);
  require(sample.count() == clouds.count() && sample.channels() == clouds.channels(),
          "sample: it is not one of these clouds");
  for_each(clouds.device(), clouds.rows(),
           KeepFault{clouds.segments(), sample.segments(), clouds.points().data(),
                     sample.points().data(), clouds.channels()});
}

}  // namespace onecu
