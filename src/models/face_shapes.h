#pragma once

#include <vector>

#include "core/face_graph.h"

namespace onecu {

// [1, channels, height, width] of every value. Throws, naming the file and the layer, unless the
// graph can be run.
std::vector<Shape> face_value_shapes(const FaceGraph& graph);

}  // namespace onecu
