#pragma once

#include "graph/kernel.h"
#include "ops/points/point_batch.h"

namespace onecu {

// Every chain of a run prunes with the same sorted points.
struct SortedPoints : RunState {
  SortedPoints(const Clouds& clouds, Pruning pruning) : batch(clouds, pruning) {}

  PointBatch batch;
};

}  // namespace onecu
