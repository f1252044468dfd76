#pragma once

#include "graph/rules/fold_dense.h"
#include "graph/rules/half_linear.h"
#include "graph/rules/head.h"
#include "graph/rules/linear_before_gather.h"
#include "graph/rules/mlp_chain.h"
#include "graph/rules/point_mlp_max.h"
#include "graph/rules/sampled_prefix.h"

namespace onecu {

// The fused path of networks on point clouds, fastest first.
inline Rules point_inference_rules() {
  return {point_mlp_max_rule,        mlp_chain_rule,  half_linear_rule,   head_rule,
          linear_before_gather_rule, fold_dense_rule, sampled_prefix_rule};
}

}  // namespace onecu
