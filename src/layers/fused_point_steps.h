// The fused twins of plain_point_steps.h. A block stores only its output after the ReLU, and the
// last block of a chain stores nothing for its points. A gradient that is passed back has already
// been through the ReLU of the block that receives it.
#pragma once

#include <string>

#include "layers/block.h"
#include "ops/training/moment_norm.h"
#include "ops/training/point_argmax.h"

namespace onecu {

struct FusedPointSteps {
  using Points = PointMatrix;

  class Lift {
   public:
    Lift(const Block<Conv1d>& block, const Points& x, const Recorder& record);

    const Points& output() const { return y_; }
    Points backward(const Points& dy, InputGradient input) const;

   private:
    const Block<Conv1d>& block_;
    Points x_;
    FoldedBatch folded_;
    Points y_;
  };

  class Pool {
   public:
    Pool(const Block<Conv1d>& block, const Points& x, const Recorder& record);

    const Tensor& output() const { return argmax_.values; }
    Points backward(const Tensor& dy) const;

   private:
    const Block<Conv1d>& block_;
    FoldedBatch folded_;
    PointArgmax argmax_;
  };

  class Align {
   public:
    Align(Points x, const Tensor& transforms, const std::string& name, const Recorder& record);

    Points output() const;
    Tensor backward_to_transforms(const Points& dy) const;
    Points backward_to_points(const Points& dy, const Points& addend) const;

   private:
    Points x_;
    int64_t k_;
    Tensor transforms_;  // Extended to all channels.
  };
};

}  // namespace onecu
