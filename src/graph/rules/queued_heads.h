#pragma once

#include "graph/kernel.h"
#include "ops/points/head_queue.h"

namespace onecu {

// The queue through which one run's heads and point MLPs pass their small steps.
struct QueuedHeads : RunState {
  static HeadQueue& of(const Call& call, PointKernel tier) {
    return call.states.get<QueuedHeads>(tier, call.samples).queue;
  }

  QueuedHeads(PointKernel tier, int64_t clouds) : queue(tier, clouds) {}
  void flush() override { queue.run(); }

  HeadQueue queue;
};

}  // namespace onecu
