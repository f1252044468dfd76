#pragma once

#include "core/newest_arch.h"
#include "graph/loaded_model.h"
#include "graph/rules/batch_norm_relu.h"
#include "graph/rules/head_layer.h"
#include "graph/rules/layer_chain.h"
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
  rules.insert(rules.begin(), layer_chain_rule);
  rules.push_back(sampled_prefix_rule);
  return rules;
}

// PointNet's classifier has a trainer of its own, and runs the same kernels in every other.
inline Rules training_rules_for(const LoadedModel& model) {
  return model.is_pointnet_classifier ? pointnet_training_rules() : point_training_rules();
}

}  // namespace onecu
