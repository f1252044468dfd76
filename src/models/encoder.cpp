#include "models/encoder.h"

#include <algorithm>

#include "core/trace.h"
#include "ops/transform.h"

namespace onecu {
namespace {

// Two first layers see the input. The larger count is believed, since a file can be cut short but
// hardly grows.
int64_t input_channels(const Weights& weights, const std::string& prefix) {
  int64_t channels = 3;
  for (const std::string& owner : {child_name(prefix, "stn"), prefix}) {
    const auto count = weights.read(child_name(owner, "conv1.weight")).values.size();
    const int64_t out = common_length(weights, BatchNorm1d::tensor_names(child_name(owner, "bn1")));
    channels = std::max(channels, static_cast<int64_t>(count) / out);
  }
  return std::min(channels, kMaxWidth);
}

std::shared_ptr<Stnkd> load_feature_stn(const Weights& weights, const std::string& prefix,
                                        int64_t channels, Device device) {
  if (!has_stn(weights, prefix)) return nullptr;
  return std::make_shared<Stnkd>(weights, prefix, device, channels);
}

}  // namespace

Encoder::Encoder(const Weights& weights, const std::string& prefix, Device device)
    : name(prefix),
      stn(weights, child_name(prefix, "stn"), device, input_channels(weights, prefix)),
      conv1(weights, prefix, {"conv1", "bn1", "relu1"}, stn.channels(), device),
      fstn(load_feature_stn(weights, child_name(prefix, "fstn"), conv1.out_features(), device)),
      conv2(weights, prefix, {"conv2", "bn2", "relu2"}, conv1.out_features(), device),
      conv3(weights, prefix, {"conv3", "bn3", nullptr}, conv2.out_features(), device) {}

Tensor Encoder::forward(const Clouds& clouds, const Recorder& record) const {
  const TraceRange range(name.c_str());
  const Tensor input_transforms = stn.forward(clouds, record);

  // Both later passes start with this. It is computed again rather than kept for every point.
  const auto first_features = [&](const Clouds& piece, int64_t first, const Recorder& recorder) {
    const Tensor aligned = transform_points(piece, input_transforms.slice(first, piece.count()));
    return conv1.forward(recorder(name, "aligned_points", aligned), recorder);
  };

  Tensor feature_transforms;
  if (fstn) {
    const auto features = [&](const Clouds& piece, int64_t first) {
      return first_features(piece, first, record);
    };
    feature_transforms = fstn->forward(clouds, features, record);
  }

  const auto lift = [&](const Clouds& piece, int64_t first) {
    Tensor x = first_features(piece, first, fstn ? Recorder() : record);
    if (fstn) {
      x = transform_points(piece.with_points(x), feature_transforms.slice(first, piece.count()));
      record(name, "aligned_features", x);
    }
    x = conv2.forward(x, record);
    return conv3.forward(x, record);
  };
  const int64_t widest =
      std::max({channels(), conv1.out_features(), conv2.out_features(), width()});
  return record(name, "pool",
                pool_points(clouds, lift, {width(), widest}, input_transforms.device(), record));
}

}  // namespace onecu
