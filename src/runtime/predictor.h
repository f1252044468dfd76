// What the C++ API and the Python package share: a model that runs on its caller's memory.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/classifier.h"

namespace onecu {

// Results lie on the clouds' side. On the GPU they are queued on the current stream.
class Predictor {
 public:
  Predictor(const Weights& weights, Device device, Precision precision, bool normalize);

  const char* variant() const { return variant_; }
  int64_t feature_width() const { return features_.network->info().classes; }
  const NetworkInfo& info() const { return scores_.network->info(); }
  bool normalizes() const { return normalizes_; }

  // Checks the caller's [rows, channels], and normalises them if the model wants that. float32
  // points that need nothing are not copied; float64 is for a model that normalises.
  Clouds prepare(const Tensor& points, const std::vector<int64_t>& offsets) const;
  Clouds prepare(const TensorOf<double>& points, const std::vector<int64_t>& offsets) const;

  Tensor predict(const Clouds& clouds) const { return scores_.run(clouds); }
  Tensor global_features(const Clouds& clouds) const { return features_.run(clouds); }
  IndexTensor critical_points(const Clouds& clouds) const;

 private:
  class Runner {
   public:
    explicit Runner(const std::shared_ptr<const Network>& shared)
        : network(shared), classifier_(shared) {}
    Tensor run(const Clouds& clouds) const;

    const std::shared_ptr<const Network> network;

   private:
    mutable std::mutex mutex_;
    mutable Classifier classifier_;  // For clouds on the host; one of them fills the device.
  };

  Clouds checked(const Tensor& points, const std::vector<int64_t>& offsets) const;

  Graph graph_;
  const char* variant_;
  Runner scores_;
  Runner features_;
  Executor point_features_;
  bool normalizes_;
};

}  // namespace onecu
