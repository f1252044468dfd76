// VIPLFaceNet with a classifier on top, for training. Every layer is followed by BatchNorm and
// ReLU.
#pragma once

#include <cstdint>
#include <vector>

#include "core/face_graph.h"
#include "core/random.h"
#include "layers/conv2d.h"
#include "layers/linear.h"
#include "layers/max_pool2d.h"

namespace onecu {

// The defaults are VIPLFaceNet's.
struct FaceArchitecture {
  struct Convolution {
    int32_t filters, size, stride, pad;
    bool pooled;
  };

  int32_t crop = 256;
  int32_t margin = 14;  // Of the crop, which the network does not see.
  std::vector<Convolution> convolutions{
      {48, 9, 4, 0, true},   {128, 3, 1, 1, false}, {128, 3, 1, 1, true}, {256, 3, 1, 1, false},
      {192, 3, 1, 1, false}, {192, 3, 1, 1, false}, {128, 3, 1, 1, true}};
  std::vector<int32_t> dense{4096, 2048};
};

class TrainableFaceNet {
 public:
  static constexpr int32_t kChannels = 3;

  struct Pass {
    std::vector<Tensor> inputs;  // Of each layer, the classifier's last.
    std::vector<NormalizedBatch> normalized;
    std::vector<PooledImages> pooled;
    float dropout;
    RandomKey key;
    Tensor features, scores;
  };

  TrainableFaceNet(const FaceArchitecture& architecture, int64_t people, RandomKey key,
                   Device device);

  // `pixels` are 0 to 255, in crops without their margin. Dropout follows each dense layer.
  Pass forward(const Tensor& pixels, float dropout, RandomKey key) const;
  void backward(const Pass& pass, const Tensor& score_gradient) const;

  void list_parameters(ParameterList& list);
  // The weight of the next batches in the running statistics.
  void set_momentum(float momentum);

  // From a crop to its feature. SeetaFace's Bn has no scale or shift, so BatchNorm is folded in.
  FaceGraph graph() const;

 private:
  FaceArchitecture architecture_;
  MaxPool2d pool_;
  Tensor grey_;  // Added to the pixels.
  std::vector<Conv2d> convolutions_;
  std::vector<BatchNorm2d> image_norms_;
  std::vector<Linear> dense_;  // The classifier is the last.
  std::vector<BatchNorm1d> dense_norms_;
};

}  // namespace onecu
