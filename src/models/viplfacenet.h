// VIPLFaceNet, the network of SeetaFace Identification, with BatchNorm after every layer. It takes
// crops of 0 to 255. Its outputs are the "features", and the "logp" of each person for training.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace onecu {

// The defaults are VIPLFaceNet's.
struct FaceArchitecture {
  static constexpr int64_t kChannels = 3;

  struct Convolution {
    int64_t filters, size, stride, pad;
    bool pooled;
  };

  int64_t crop = 256;
  int64_t margin = 14;  // Of the crop, which the network does not see.
  std::vector<Convolution> convolutions{
      {48, 9, 4, 0, true},   {128, 3, 1, 1, false}, {128, 3, 1, 1, true}, {256, 3, 1, 1, false},
      {192, 3, 1, 1, false}, {192, 3, 1, 1, false}, {128, 3, 1, 1, true}};
  std::vector<int64_t> dense{4096, 2048};
  float dropout = 0.3F;  // After each dense layer.
};

Graph viplfacenet(const Scope& net, const FaceArchitecture& architecture, int64_t people,
                  Device device);

}  // namespace onecu
