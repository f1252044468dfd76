// SeetaFace's model files. docs/face.md has the layout.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/seeta_layer.h"

namespace onecu {

// What a file holds, with its containers flattened away. convert/ turns it into a Graph, and back.
struct SeetaModel {
  std::string origin;  // The file, for messages.
  int32_t channels = 0, height = 0, width = 0, feature_size = 0;
  std::vector<SeetaLayer> layers;  // Each reads only earlier values.
  int output = 0;
};

// Checks the layout and the links. Whether the layers' shapes agree is left to from_seeta.
SeetaModel read_seeta_model(const std::string& path);

// As one container.
void write_seeta_model(const std::string& path, const SeetaModel& model);

}  // namespace onecu
