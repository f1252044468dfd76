// Every layer of a point MLP but the last, on one panel of points. Vector lanes are points: a layer
// turns one panel of [channel][48 points] into the next without reordering, and the panels stay in
// the L1 cache.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/tensor.h"

namespace onecu {
namespace cpu {

class SmallLayers {
 public:
  explicit SmallLayers(const PointMlpArgs& args);

  // Returns the last layer's input for the points from `first_row`, which is valid until the next
  // call. Rows from `end` on repeat the one before. Clears `finite` if any value is not.
  const float* run(int64_t cloud, int64_t first_row, int64_t end, bool& finite);

 private:
  const PointMlpArgs& args_;
  Tensor panels_;
};

}  // namespace cpu
}  // namespace onecu
