#include "models/stn.h"

#include <algorithm>

#include "core/trace.h"
#include "ops/transform.h"

namespace onecu {

Stn::Stn(const Weights& weights, const std::string& prefix, int64_t channels, int64_t size,
         Device device)
    : name(prefix),
      conv1(weights, prefix, {"conv1", "bn1", "relu1"}, channels, device),
      conv2(weights, prefix, {"conv2", "bn2", "relu2"}, conv1.out_features(), device),
      conv3(weights, prefix, {"conv3", "bn3", "relu3"}, conv2.out_features(), device),
      fc1(weights, prefix, {"fc1", "bn4", "relu4"}, conv3.out_features(), device),
      fc2(weights, prefix, {"fc2", "bn5", "relu5"}, fc1.out_features(), device),
      k(size == kAnyWidth ? conv1.in_features() : size),
      fc3(weights, child_name(prefix, "fc3"), device, fc2.out_features(), k * k) {}

Stn3d::Stn3d(const Weights& weights, const std::string& prefix, Device device, int64_t channels)
    : Stn(weights, prefix, channels, 3, device) {
  require(conv1.in_features() >= 3, weights.origin(), ": tensor ",
          child_name(prefix, "conv1.weight"), " has ", conv1.layer.weight.elements(),
          " values, expected at least ", 3 * conv1.out_features(), " for x, y and z");
}

Tensor Stn::forward(const Clouds& clouds, const Recorder& record) const {
  const auto points = [](const Clouds& piece, int64_t /*first*/) { return piece.points(); };
  return forward(clouds, points, record);
}

Tensor Stn::forward(const Clouds& clouds, const PointFunction& features,
                    const Recorder& record) const {
  const TraceRange range(name.c_str());
  const auto lift = [&](const Clouds& piece, int64_t first) {
    Tensor x = conv1.forward(features(piece, first), record);
    x = conv2.forward(x, record);
    return conv3.forward(x, record);
  };
  const int64_t widest = std::max({clouds.channels(), channels(), conv1.out_features(),
                                   conv2.out_features(), conv3.out_features()});
  Tensor x = pool_points(clouds, lift, {conv3.out_features(), widest}, fc3.weight.device(), record);
  x = fc1.forward(record(name, "pool", x), record);
  x = fc2.forward(x, record);
  x = record(name, "fc3", fc3.forward(x));
  return record(name, "transform", to_transforms(x, k));
}

bool has_stn(const Weights& weights, const std::string& prefix) {
  for (const char* layer : {"conv1", "conv2", "conv3", "fc1", "fc2", "fc3", "bn1", "bn5"}) {
    const std::string name = child_name(prefix, layer);
    if (weights.contains(name + ".weight") || weights.contains(name + ".bias")) return true;
  }
  return false;
}

}  // namespace onecu
