#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/clamp.h"

namespace onecu {

class ClampOp : public Op {
 public:
  ClampOp(float lower, float upper) : lower_(lower), upper_(upper) {}

  const char* kind() const override { return "clamp"; }

  Operand forward(const Call& call) const override { return clamp(call[0], lower_, upper_); }

 private:
  float lower_, upper_;
};

// torch.clamp, for inference.
inline Value clamp(Value x, float lower, float upper) {
  return Graph::apply(std::make_shared<ClampOp>(lower, upper), {x});
}

}  // namespace onecu
