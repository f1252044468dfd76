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

std::shared_ptr<Stn3d> load_input_stn(const Weights& weights, const std::string& prefix,
                                      Device device) {
  return std::make_shared<Stn3d>(weights, child_name(prefix, "stn"), device,
                                 input_channels(weights, prefix));
}

constexpr BlockNames kPointBlockNames[] = {{"conv1", "bn1", "relu1"},
                                           {"conv2", "bn2", "relu2"},
                                           {"conv3", "bn3", "relu3"},
                                           {"conv4", "bn4", "relu4"},
                                           {"conv5", "bn5", "relu5"}};

}  // namespace

Encoder::Encoder(const Weights& weights, const std::string& prefix, Device device,
                 const Architecture& architecture)
    : name(prefix),
      stn(architecture.transforms ? load_input_stn(weights, prefix, device) : nullptr),
      conv1(weights, prefix, kPointBlockNames[0], stn ? stn->channels() : kAnyWidth, device),
      relu_before_max(architecture.relu_before_max) {
  require(channels() >= 3, weights.origin(), ": the first layer takes ", channels(),
          " channels, expected at least x, y and z");
  int64_t in = conv1.out_features();
  if (stn && has_stn(weights, child_name(prefix, "fstn"))) {
    fstn = std::make_shared<Stnkd>(weights, child_name(prefix, "fstn"), device, in);
  }
  for (int i = 1; i < architecture.point_layers; ++i) {
    BlockNames names = kPointBlockNames[i];
    if (i + 1 == architecture.point_layers && !relu_before_max) names.relu = nullptr;
    blocks.emplace_back(weights, prefix, names, in, device);
    in = blocks.back().out_features();
  }
}

PointFunction Encoder::point_features(const Clouds& clouds, const Recorder& record) const {
  const Tensor input_transforms = stn ? stn->forward(clouds, record) : Tensor();

  // Both later passes start with this. It is computed again rather than kept for every point.
  const auto first_features = [this, input_transforms](const Clouds& piece, int64_t first,
                                                       const Recorder& recorder) {
    if (!stn) return conv1.forward(piece.points(), recorder);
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

  return [this, first_features, feature_transforms, record](const Clouds& piece, int64_t first) {
    Tensor x = first_features(piece, first, fstn ? Recorder() : record);
    if (fstn) {
      x = transform_points(piece.with_points(x), feature_transforms.slice(first, piece.count()));
      record(name, "aligned_features", x);
    }
    for (const Block<Conv1d>& block : blocks) x = block.forward(x, record);
    return x;
  };
}

Tensor Encoder::forward(const Clouds& clouds, const Recorder& record) const {
  const TraceRange range(name.c_str());
  const PointFunction lift = point_features(clouds, record);
  int64_t widest = std::max(channels(), conv1.out_features());
  for (const Block<Conv1d>& block : blocks) widest = std::max(widest, block.out_features());
  return record(name, "pool", pool_points(clouds, lift, {width(), widest}, device(), record));
}

}  // namespace onecu
