#pragma once

#include <memory>

#include "runtime/network.h"

namespace onecu {

// Finds, for each cloud and each of a graph's maxima, the first of the cloud's points that gives
// it. Where the fused kernels can, they do so in the target's precision. Otherwise, and for a
// batch that overflows that precision, it runs layer by layer in fp32.
class CriticalPoints {
 public:
  // `pool` is the value of a maximum over each cloud.
  CriticalPoints(Graph graph, int pool, const Target& target);

  // [clouds, width], on the host. It runs in bounded memory.
  IndexTensor find(const Clouds& clouds) const;

 private:
  bool find_fused(const Clouds& clouds, const IndexTensor& winners) const;

  std::unique_ptr<const Network> fused_;  // Null if there is none.
  std::unique_ptr<const Executor> point_features_;
};

}  // namespace onecu
