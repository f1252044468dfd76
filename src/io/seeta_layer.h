// One layer of a SeetaFace model file: its type, its parameters and its blobs.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/face_graph.h"
#include "io/seeta_stream.h"

namespace onecu {

class SeetaParameters {
 public:
  SeetaParameters() = default;
  explicit SeetaParameters(SeetaReader& reader);
  void write(SeetaWriter& writer) const;

  std::map<std::string, int32_t> integers;
  std::map<std::string, float> reals;
  std::map<std::string, std::string> texts;
};

// The value of `key` in one of those maps, for a net of `type`.
template <class T>
T required_parameter(const SeetaReader& reader, const std::string& type,
                     const std::map<std::string, T>& values, const char* key) {
  reader.check(values.count(key) != 0, type, " has no ", key, " of the right type");
  return values.at(key);
}

// Reads what follows `type`. The inputs are left for the container to fill in.
FaceLayer read_seeta_layer(SeetaReader& reader, const std::string& type);

void write_seeta_layer(SeetaWriter& writer, const FaceLayer& layer);

}  // namespace onecu
