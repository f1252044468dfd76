// Gives stored tensors their shapes. txt weights keep none, so widths are worked out from counts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "core/weights.h"

namespace onecu {

// Stands for a width that is to be taken from the weights.
constexpr int64_t kAnyWidth = 0;
constexpr int64_t kMaxWidth = 16384;

// The length that most of the named vectors have, so that a file cut short is the one blamed.
int64_t common_length(const Weights& weights, const std::vector<std::string>& names);

// Throws, naming the tensor and both counts, unless `stored` fits `shape`.
Tensor to_parameter(const StoredTensor& stored, const Weights& weights, const std::string& name,
                    const Shape& shape, Device device);

inline Tensor load_parameter(const Weights& weights, const std::string& name, const Shape& shape,
                             Device device) {
  return to_parameter(weights.read(name), weights, name, shape, device);
}

}  // namespace onecu
