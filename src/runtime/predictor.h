// A model with the views into it that a point-cloud classifier offers: its global features, and the
// points that give them. The C++ API and the Python package's PointNet share it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/critical_points.h"
#include "runtime/model_runner.h"

namespace onecu {

// Results lie on the clouds' side. On the GPU they are queued on the current stream.
class Predictor {
 public:
  Predictor(const Weights& weights, Device device, Precision precision, bool normalize);

  const ModelRunner& model() const { return model_; }
  const char* variant() const { return variant_.c_str(); }
  // 0 unless the model takes just points, and pools them with a maximum.
  int64_t feature_width() const { return features_ ? features_->info().classes : 0; }
  const NetworkInfo& info() const { return model_.info(); }
  bool normalizes() const { return info().metadata.normalize; }

  // See ModelRunner::prepare.
  template <class Real>
  Clouds prepare(const TensorOf<Real>& points, const std::vector<int64_t>& offsets) const {
    return model_.prepare(points, offsets);
  }

  // The model's first output.
  Tensor predict(const Clouds& clouds) const { return model_.run(clouds)[0]; }
  // The model's last maximum over each cloud.
  Tensor global_features(const Clouds& clouds) const;
  IndexTensor critical_points(const Clouds& clouds) const;

 private:
  Predictor(const LoadedModel& model, const ModelMetadata& metadata, Precision precision);

  void require_features() const;

  std::string variant_;
  ModelRunner model_;
  std::unique_ptr<const ModelRunner> features_;  // Both are null if there are none.
  std::unique_ptr<const CriticalPoints> critical_points_;
};

}  // namespace onecu
