#pragma once

#include "core/newest_arch.h"
#include "graph/rules/batch_norm_relu.h"
#include "graph/rules/head_layer.h"
#include "graph/rules/moment_norm.h"
#include "graph/rules/point_transform.h"
#include "graph/rules/sampled_prefix.h"

namespace onecu {

// Those that a PointNet uses, fastest first. The course's training file needs no others.
inline Rules pointnet_training_rules() {
  return {
    moment_norm_max_rule, moment_norm_rule, point_transform_rule,
#if ONECU_NEWEST_ARCH >= 90
        head_layer_rule,
#endif
        batch_norm_relu_rule
  };
}

// The fused path of training any network on point clouds.
inline Rules point_training_rules() {
  Rules rules = pointnet_training_rules();
  rules.push_back(sampled_prefix_rule);
  return rules;
}

}  // namespace onecu
