// The three kinds of work on points in a training step, layer by layer in fp32. They define what
// fused_point_steps.h computes, and have the same form: a constructor is the forward pass.
#pragma once

#include <string>
#include <utility>

#include "layers/block_step.h"
#include "ops/cloud_argmax.h"
#include "ops/points/transform_backward.h"
#include "ops/training/moment_norm.h"
#include "ops/transform.h"

namespace onecu {

struct PlainPointSteps {
  using Points = Clouds;

  // A block on every point.
  class Lift {
   public:
    Lift(const Block<Conv1d>& block, const Points& x, const Recorder& record)
        : x_(x), step_(block, x.points(), record) {}

    Points output() const { return x_.with_points(step_.output()); }
    Points backward(const Points& dy, InputGradient /*input*/) const {
      return x_.with_points(step_.backward(dy.points()));
    }

   private:
    Points x_;
    BlockStep<Conv1d> step_;
  };

  // A block on every point, and the maximum over each cloud.
  class Pool {
   public:
    Pool(const Block<Conv1d>& block, const Points& x, const Recorder& record)
        : x_(x),
          step_(block, x.points(), record),
          maxima_(CloudMaxima::start(x.count(), block.out_features(), x.device())) {
      raise_to_cloud_argmax(maxima_, x.with_points(step_.output()));
    }

    const Tensor& output() const { return maxima_.values; }
    Points backward(const Tensor& dy) const {
      return x_.with_points(step_.backward(cloud_max_backward(maxima_.rows, dy, x_.rows())));
    }

   private:
    Points x_;
    BlockStep<Conv1d> step_;
    CloudMaxima maxima_;
  };

  // Each cloud's points times its transform.
  class Align {
   public:
    Align(Points x, Tensor transforms, std::string name, const Recorder& record)
        : x_(std::move(x)),
          transforms_(std::move(transforms)),
          name_(std::move(name)),
          record_(record) {}

    Points output() const {
      return x_.with_points(record_("", name_.c_str(), transform_points(x_, transforms_)));
    }
    Tensor backward_to_transforms(const Points& dy) const {
      record_.gradient("", name_.c_str(), dy.points());
      return transform_backward_transforms(x_, dy.points(), transforms_.size(1));
    }
    // `addend` is the gradient that reached the same points through the transformer.
    Points backward_to_points(const Points& dy, const Points& addend) const {
      return x_.with_points(add(transform_backward_points(dy, transforms_), addend.points()));
    }

   private:
    Points x_;
    Tensor transforms_;
    std::string name_;
    const Recorder& record_;
  };
};

}  // namespace onecu
