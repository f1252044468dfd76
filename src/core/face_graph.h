// A face network as a SeetaFace file describes it, with the containers flattened away. Tensors are
// on the host. docs/face.md gives each layer's meaning.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor.h"

namespace onecu {

enum class FaceOp {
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

// Value 0 is the graph's input, and value i + 1 the output of layer i.
struct FaceLayer {
  FaceOp op = FaceOp::kPad;
  std::vector<int> inputs;
  std::vector<Tensor> blobs;  // Each has four dimensions.

  // Each op has only some of these.
  int32_t stride = 0, window = 0, pad = 0, height = 0, width = 0;
  float epsilon = 0, scale = 0, lower = 0, upper = 0;
  bool takes_bytes = false;
};

struct FaceGraph {
  std::string origin;  // The file, for messages.
  int32_t channels = 0, height = 0, width = 0, feature_size = 0;
  std::vector<FaceLayer> layers;  // Each reads only earlier values.
  int output = 0;

  // Adds a layer that takes the graph's output, and gives its new one.
  FaceLayer& append(FaceOp op, std::vector<Tensor> blobs = {}) {
    layers.emplace_back();
    layers.back().op = op;
    layers.back().inputs = {std::exchange(output, static_cast<int>(layers.size()))};
    layers.back().blobs = std::move(blobs);
    return layers.back();
  }
};

}  // namespace onecu
