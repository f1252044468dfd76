// The PointNet classifier, layer by layer in plain fp32. It defines what the fused path computes.
#pragma once

#include "layers/block.h"
#include "layers/dropout.h"
#include "layers/softmax.h"
#include "models/encoder.h"
#include "models/network.h"

namespace onecu {

class PointNet : public Network {
 public:
  PointNet(const Weights& weights, Device device);

  const NetworkInfo& info() const override { return info_; }
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const override;

  Encoder feat;
  Block<Linear> fc1;
  Block<Linear> fc2;
  Dropout dropout{0.4F};
  Linear fc3;
  Softmax log_softmax{SoftmaxOutput::kLog};

 private:
  NetworkInfo info_;
};

}  // namespace onecu
