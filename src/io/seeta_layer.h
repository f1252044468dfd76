// One layer of a SeetaFace model file: its type, its parameters and its blobs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/seeta_stream.h"

namespace onecu {

// docs/face.md gives each one's meaning.
enum class SeetaOp {
  kConv,
  kInnerProduct,
  kPad,
  kMaxPool,
  kBias,
  kAdd,
  kNorm,
  kScale,
  kClamp,
  kLinearWarp,
  kBicubicWarp,
};

struct SeetaLayer {
  SeetaOp op = SeetaOp::kPad;
  std::vector<int> inputs;    // Value 0 is the picture, and value i + 1 the output of layer i.
  std::vector<Tensor> blobs;  // On the host. Each has four dimensions.

  // Each op has only some of these.
  int32_t stride = 0, window = 0, pad = 0, height = 0, width = 0;
  float epsilon = 0, scale = 0, lower = 0, upper = 0;
  bool takes_bytes = false;
};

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
SeetaLayer read_seeta_layer(SeetaReader& reader, const std::string& type);

void write_seeta_layer(SeetaWriter& writer, const SeetaLayer& layer);

}  // namespace onecu
