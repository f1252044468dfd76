#include "runtime/join_clouds.h"

#include <algorithm>

#include "core/scalar.h"
#include "core/thread_pool.h"

namespace onecu {

Tensor join_clouds(const std::vector<CloudInMemory>& clouds, int64_t channels, Memory memory) {
  constexpr int64_t kValuesPerTask = 1 << 17;
  std::vector<int64_t> starts{0};
  for (const CloudInMemory& cloud : clouds) starts.push_back(starts.back() + cloud.rows * channels);
  Tensor points({starts.back() / channels, channels}, memory);
  parallel_for(ceil_div(starts.back(), kValuesPerTask), [&](int64_t task) {
    const int64_t end = std::min(starts.back(), (task + 1) * kValuesPerTask);
    int64_t at = task * kValuesPerTask;
    for (auto i = std::upper_bound(starts.begin(), starts.end(), at) - starts.begin() - 1; at < end;
         ++i) {
      const int64_t count = std::min(end, starts[i + 1]) - at;
      const void* const values = clouds[i].values;
      if (clouds[i].is_double) {
        std::copy_n(static_cast<const double*>(values) + (at - starts[i]), count,
                    points.data() + at);
      } else {
        std::copy_n(static_cast<const float*>(values) + (at - starts[i]), count,
                    points.data() + at);
      }
      at += count;
    }
  });
  return points;
}

}  // namespace onecu
