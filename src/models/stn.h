// Spatial transformer networks: small PointNets that give each cloud a k x k matrix.
#pragma once

#include <string>

#include "layers/block.h"
#include "layers/point_pool.h"

namespace onecu {

class Stn {
 public:
  int64_t channels() const { return conv1.in_features(); }

  // The transforms, [clouds, k, k].
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const;
  // The same for the features that `features` computes from the points.
  Tensor forward(const Clouds& clouds, const PointFunction& features, const Recorder& record) const;

  std::string name;
  Block<Conv1d> conv1;
  Block<Conv1d> conv2;
  Block<Conv1d> conv3;
  Block<Linear> fc1;
  Block<Linear> fc2;
  int64_t k;
  Linear fc3;

 protected:
  // `size` is k, or kAnyWidth for one as wide as the input.
  Stn(const Weights& weights, const std::string& prefix, int64_t channels, int64_t size,
      Device device);
};

// Sees all input channels, and gives a transform for xyz.
class Stn3d : public Stn {
 public:
  Stn3d(const Weights& weights, const std::string& prefix, Device device,
        int64_t channels = kAnyWidth);
};

// Gives a transform for all of its input channels.
class Stnkd : public Stn {
 public:
  Stnkd(const Weights& weights, const std::string& prefix, Device device,
        int64_t channels = kAnyWidth)
      : Stn(weights, prefix, channels, kAnyWidth, device) {}
};

// Whether `weights` has any tensor of a transformer at `prefix`.
bool has_stn(const Weights& weights, const std::string& prefix);

}  // namespace onecu
