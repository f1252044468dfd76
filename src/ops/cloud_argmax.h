// Max pooling over each cloud that remembers which points won, and its backward pass.
#pragma once

#include "core/clouds.h"

namespace onecu {

// Both are [clouds, channels].
struct CloudMaxima {
  Tensor values;
  IndexTensor rows;  // In the whole batch; the first, on ties. A NaN wins.

  // Before any point has been seen.
  static CloudMaxima start(int64_t clouds, int64_t channels, Device device);
  CloudMaxima slice(int64_t first, int64_t count) const {
    return {values.slice(first, count), rows.slice(first, count)};
  }
};

// Takes in a piece of the batch that starts at `first_row`. Pieces must come in order.
void raise_to_cloud_argmax(const CloudMaxima& maxima, const Clouds& features,
                           int64_t first_row = 0);

// The gradient at the features, [rows, channels]: `dy` at the argmax rows, and zero elsewhere.
Tensor cloud_max_backward(const IndexTensor& argmax_rows, const Tensor& dy, int64_t rows);

}  // namespace onecu
