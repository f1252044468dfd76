#include "models/pointnet.h"

#include "core/trace.h"

namespace onecu {
namespace {

int64_t point_weight_count(const Stn& stn) {
  return stn.conv1.layer.weight.elements() + stn.conv2.layer.weight.elements() +
         stn.conv3.layer.weight.elements();
}

// A pooled row, the head's activations, the transform, and the weight that it is folded into,
// which is held twice: as it is, and padded for the kernel.
int64_t floats_per_cloud(const Stn& stn, const Block<Conv1d>& folded_into) {
  const int64_t padded =
      round_up(folded_into.in_features(), 8) * round_up(folded_into.out_features(), kWideWidth);
  return stn.fc1.in_features() + 2 * (stn.fc1.out_features() + stn.fc2.out_features()) +
         stn.fc3.out_features() + 2 * padded;
}

NetworkInfo describe(const PointNet& model, const Weights& stored, Device device) {
  const ModelMetadata metadata = stored.metadata();
  const auto named = static_cast<int64_t>(metadata.class_names.size());
  require(named == 0 || named == model.output.out_features(), stored.origin(), ": has ", named,
          " class names for ", model.output.out_features(), " classes");
  const Encoder& feat = model.feat;
  int64_t weights = feat.conv1.layer.weight.elements();
  for (const Block<Conv1d>& block : feat.blocks) weights += block.layer.weight.elements();
  int64_t floats = feat.width() + model.output.out_features();
  for (const Block<Linear>& block : model.hidden) floats += 2 * block.out_features();
  if (feat.stn) {
    weights += point_weight_count(*feat.stn);
    floats += floats_per_cloud(*feat.stn, feat.conv1);
  }
  if (feat.fstn) {
    weights += point_weight_count(*feat.fstn);
    floats += floats_per_cloud(*feat.fstn, feat.blocks[0]);
  }
  return {device,           feat.channels(), model.output.out_features(),
          Precision::kFp32, "layers",        2 * weights,
          4 * floats,       metadata};
}

std::vector<Block<Linear>> load_hidden(const VariantWeights& weights, int64_t in, Device device) {
  constexpr BlockNames kNames[] = {{"fc1", "bn1", "relu1"}, {"fc2", "bn2", "relu2"}};
  std::vector<Block<Linear>> hidden;
  for (int i = 0; i < weights.architecture().hidden_layers; ++i) {
    hidden.emplace_back(weights, "", kNames[i], in, device);
    in = hidden.back().out_features();
  }
  return hidden;
}

}  // namespace

PointNet::PointNet(const VariantWeights& weights, Device device)
    : architecture(weights.architecture()),
      feat(weights, "feat", device, architecture),
      hidden(load_hidden(weights, feat.width(), device)),
      output_name(concat("fc", hidden.size() + 1)),
      output(weights, output_name, device, hidden.back().out_features()),
      info_(describe(*this, weights, device)) {}

Tensor PointNet::forward(const Clouds& clouds, const Recorder& record) const {
  Tensor x = feat.forward(clouds, record);
  const TraceRange range("head");
  for (const Block<Linear>& block : hidden) {
    x = block.start(x, record);
    x = block.finish(&block == &hidden.back() ? Dropout::forward(x) : x, record);
  }
  x = record("", output_name.c_str(), output.forward(x));
  return record("", "logp", log_softmax.forward(x));
}

}  // namespace onecu
