// Makes a training batch in one launch: it picks the clouds, samples their points and distorts
// them.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/random.h"

namespace onecu {

// Upper bounds of what is drawn anew for each cloud of each batch; zero turns a kind off. Only xyz
// changes, in this order, and about the cloud's centre.
struct Augmentation {
  float point_dropout = 0;  // The share of points that give way to repeats of the others.
  float warp = 0;           // The height of smooth waves through the cloud, in radii.
  float stretch = 0;        // What is added to each entry of the 3 x 3 identity, either way.
  float rotation = 0;       // Degrees either way, about `axis`.
  int axis = -1;            // 0 to 2 for x to z; -1 for each in turn.
  float scale = 0;          // The factor lies between 1 / (1 + scale) and 1 + scale.
  float shift = 0;          // Either way along each axis, in the data's units.
  float jitter = 0;         // The standard deviation of each coordinate's noise, in those units.
};

// A cloud of the training set.
struct SourceCloud {
  int64_t first_row;
  int64_t rows;
  float centre[3];
  float radius;  // The root mean square of the distances from the centre.
  int32_t label;
};

// A run of places in a shuffled training set.
struct BatchChoice {
  RandomKey order;
  int64_t first_place;
  int64_t set_size;

  ONECU_HOST_DEVICE int64_t cloud(int64_t slot) const {
    return static_cast<int64_t>(order.shuffled(first_place + slot, set_size));
  }
};

// Fills `batch` and `labels`. The batch's sizes say how many different points to take from each
// cloud. `sources` lies beside the batch; `points` does too, or in pinned memory, which the GPU
// then reads across the bus.
void draw_batch(const Tensor& points, const TensorOf<SourceCloud>& sources,
                const BatchChoice& choice, const Augmentation& augmentation, RandomKey key,
                const Clouds& batch, const IndexTensor& labels);

}  // namespace onecu
