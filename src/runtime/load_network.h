#pragma once

#include <memory>

#include "graph/rules/inference_rules.h"
#include "models/stored_pointnet.h"
#include "runtime/network.h"

namespace onecu {

// The classifier in `weights`, ready to give log-probabilities on `target`.
inline std::shared_ptr<const Network> load_network(const Weights& weights, const Target& target,
                                                   const Rules& rules = point_inference_rules()) {
  return std::make_shared<Network>(load_pointnet(weights, target.device), "logp", target, rules,
                                   weights.metadata());
}

// Its sizes and metadata, after all the checks of loading. No GPU is touched.
inline NetworkInfo inspect_network(const Weights& weights) {
  return load_network(weights, Target::of(Device::kCpu), {})->info();
}

}  // namespace onecu
