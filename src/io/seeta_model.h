// SeetaFace's model files. docs/face.md has the layout.
#pragma once

#include <string>

#include "core/face_graph.h"

namespace onecu {

// Checks the layout and the links. Whether the layers' shapes agree is left to the network.
FaceGraph read_seeta_model(const std::string& path);

// As one container.
void write_seeta_model(const std::string& path, const FaceGraph& graph);

}  // namespace onecu
