// Builds PointNet, or a part of it, from stored weights. txt weights keep no shapes, so the input
// channels and the optional parts are worked out from the tensors that are there.
#pragma once

#include <string>

#include "models/pointnet.h"
#include "models/variant.h"

namespace onecu {

// Takes the names of any known variant. Throws, naming the tensor, if one is missing or does not
// fit.
Graph load_pointnet(const Weights& stored, Device device, float dropout_probability = 0);

// For the course's own names alone, which keeps a submission short. It reads no metadata.
Graph load_course_pointnet(const Weights& stored, Device device);

// The inputs of a stored layer that the BatchNorm `norm` follows. It rounds up, so that a file that
// is cut short is the one blamed.
int64_t stored_layer_inputs(const Scope& layer, const Scope& norm);

enum class PointNetPart { kEncoder, kInputTransformer, kFeatureTransformer };

// The part whose tensors' names start with `prefix`. Its result is the graph's "output".
Graph load_pointnet_part(PointNetPart part, const Weights& stored, const std::string& prefix,
                         Device device);

}  // namespace onecu
