// PointNet's encoder: aligns a cloud, lifts each point to many channels, and keeps their maxima.
#pragma once

#include <memory>
#include <string>

#include "layers/block.h"
#include "models/stn.h"

namespace onecu {

class Encoder {
 public:
  Encoder(const Weights& weights, const std::string& prefix, Device device);

  int64_t channels() const { return stn.channels(); }
  int64_t width() const { return conv3.out_features(); }

  // The global features, [clouds, width].
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const;

  std::string name;
  Stn3d stn;
  Block<Conv1d> conv1;
  std::shared_ptr<Stnkd> fstn;  // Null if the weights have no feature transform.
  Block<Conv1d> conv2;
  Block<Conv1d> conv3;
};

}  // namespace onecu
