// The PointNet classifier, layer by layer in plain fp32. It defines what the fused path computes.
#pragma once

#include <string>
#include <vector>

#include "layers/block.h"
#include "layers/dropout.h"
#include "layers/softmax.h"
#include "models/encoder.h"
#include "runtime/network.h"

namespace onecu {

class PointNet : public Network {
 public:
  // Takes the names of any known variant.
  PointNet(const Weights& weights, Device device) : PointNet(VariantWeights(weights), device) {}
  PointNet(const VariantWeights& weights, Device device);

  const NetworkInfo& info() const override { return info_; }
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const override;

  Architecture architecture;
  Encoder feat;
  std::vector<Block<Linear>> hidden;  // fc1 and those after it.
  Dropout dropout{0.4F};              // Between the last hidden layer and its BatchNorm.
  std::string output_name;            // fc3, after two hidden layers.
  Linear output;
  Softmax log_softmax{SoftmaxOutput::kLog};

 private:
  NetworkInfo info_;
};

}  // namespace onecu
