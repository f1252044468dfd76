#pragma once

#include "graph/rules/batch_norm_relu.h"
#include "graph/rules/moment_norm.h"
#include "graph/rules/point_transform.h"
#include "graph/rules/sampled_prefix.h"

namespace onecu {

// The fused path of training on point clouds, fastest first.
inline Rules point_training_rules() {
  return {moment_norm_max_rule, moment_norm_rule, point_transform_rule, batch_norm_relu_rule,
          sampled_prefix_rule};
}

}  // namespace onecu
