// PointNet's encoder: aligns a cloud, lifts each point to many channels, and keeps their maxima.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "layers/block.h"
#include "models/stn.h"
#include "models/variant.h"

namespace onecu {

class Encoder {
 public:
  Encoder(const Weights& weights, const std::string& prefix, Device device,
          const Architecture& architecture = {});

  int64_t channels() const { return conv1.in_features(); }
  int64_t width() const { return blocks.back().out_features(); }
  Device device() const { return conv1.layer.weight.device(); }

  // The global features, [clouds, width].
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const;
  // Runs the transformers on `clouds`, and returns what gives their points' last features.
  PointFunction point_features(const Clouds& clouds, const Recorder& record = {}) const;

  std::string name;
  std::shared_ptr<Stn3d> stn;  // Null if the architecture has no transforms.
  Block<Conv1d> conv1;
  std::shared_ptr<Stnkd> fstn;        // Null if the weights have no feature transform.
  std::vector<Block<Conv1d>> blocks;  // conv2 and those after it.
  bool relu_before_max;               // Whether the last of them has a ReLU.
};

}  // namespace onecu
