#include "models/pointnet.h"

#include "core/trace.h"

namespace onecu {
namespace {

template <class Model>
int64_t point_weight_count(const Model& model) {
  return model.conv1.layer.weight.elements() + model.conv2.layer.weight.elements() +
         model.conv3.layer.weight.elements();
}

// A pooled row, a head's activations, a transform, and a weight that it is folded into, which is
// held twice: as it is, and padded for the kernel.
template <class Model>
int64_t floats_per_cloud(const Model& head, const Block<Conv1d>& folded_into) {
  const int64_t padded =
      round_up(folded_into.in_features(), 8) * round_up(folded_into.out_features(), kWideWidth);
  return head.fc1.in_features() + 2 * (head.fc1.out_features() + head.fc2.out_features()) +
         head.fc3.out_features() + 2 * padded;
}

NetworkInfo describe(const PointNet& model, Device device) {
  const Encoder& feat = model.feat;
  int64_t weights = point_weight_count(feat) + point_weight_count(feat.stn);
  int64_t floats = floats_per_cloud(feat.stn, feat.conv1) + floats_per_cloud(model, feat.conv2);
  if (feat.fstn) {
    weights += point_weight_count(*feat.fstn);
    floats += feat.fstn->fc1.in_features() + feat.fstn->fc3.out_features();
  }
  return {device,      feat.channels(), model.fc3.out_features(), Precision::kFp32, "layers",
          2 * weights, 4 * floats};
}

}  // namespace

PointNet::PointNet(const Weights& weights, Device device)
    : feat(weights, "feat", device),
      fc1(weights, "", {"fc1", "bn1", "relu1"}, feat.width(), device),
      fc2(weights, "", {"fc2", "bn2", "relu2"}, fc1.out_features(), device),
      fc3(weights, "fc3", device, fc2.out_features()),
      info_(describe(*this, device)) {}

Tensor PointNet::forward(const Clouds& clouds, const Recorder& record) const {
  Tensor x = feat.forward(clouds, record);
  const TraceRange range("head");
  x = fc1.forward(x, record);
  x = fc2.finish(Dropout::forward(fc2.start(x, record)), record);
  x = record("", "fc3", fc3.forward(x));
  return record("", "logp", log_softmax.forward(x));
}

}  // namespace onecu
