// Runs a FaceGraph, from crops to features. One thread at a time may use it.
#pragma once

#include <string>
#include <vector>

#include "core/cuda_graph.h"
#include "models/face_plan.h"
#include "ops/images/window.h"

namespace onecu {

class FaceNetwork {
 public:
  FaceNetwork(const FaceGraph& graph, Device device, Precision precision);

  Device device() const { return device_; }
  int64_t channels() const { return crop_[1]; }
  Size2d crop_size() const { return {crop_[2], crop_[3]}; }
  int64_t feature_size() const { return feature_size_; }
  // The most faces that should go into one call.
  int64_t batch_size() const { return batch_size_; }

  // From host crops, either bytes [faces, height, width, channels] or floats [faces, channels,
  // height, width], to host features [faces, feature size]. Throws if one is not finite.
  Tensor features(const ByteTensor& crops);
  Tensor features(const Tensor& crops);

  // Queues the work for crops that are on the device. The result lasts until the next call.
  Tensor queue(const FaceValue& crops);

 private:
  Tensor run_steps(const FaceValue& crops) const;
  Tensor checked(const Tensor& features) const;

  std::string origin_;
  Device device_;
  Precision precision_;
  Shape crop_;
  int64_t feature_size_;
  int64_t batch_size_ = 0;
  int output_;
  std::vector<FaceStep> steps_;
  std::vector<size_t> last_reader_;  // The step after which each value is released.
  CudaGraph replay_;
  Tensor replayed_;  // A view of memory that the recorded graph holds.
};

}  // namespace onecu
