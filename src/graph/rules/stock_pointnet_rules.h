#pragma once

#include "core/newest_arch.h"
#include "graph/rules/fold_dense.h"
#include "graph/rules/head.h"
#include "graph/rules/point_mlp_max.h"

namespace onecu {

// The part of point_inference_rules() that a PointNet of the stock widths uses, which keeps a
// submission short. A wider PointNet runs too, with its per-point layers in fp32.
inline Rules stock_pointnet_rules() {
#if ONECU_NEWEST_ARCH >= 80
  return {point_mlp_max_rule, head_rule, fold_dense_rule};
#else
  return {point_mlp_max_rule, fold_dense_rule};  // The heads' kernels need mma.sync.
#endif
}

}  // namespace onecu
