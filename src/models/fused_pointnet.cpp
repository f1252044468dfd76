#include "models/fused_pointnet.h"

#include "core/trace.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/head_linear.h"

namespace onecu {
namespace {

std::vector<Affine> fold_point_layers(const Stn& stn, std::vector<Affine> front = {}) {
  front.insert(front.end(), {stn.conv1.folded(), stn.conv2.folded(), stn.conv3.folded()});
  return front;
}

std::vector<Affine> fold_point_layers(const Encoder& encoder) {
  std::vector<Affine> layers{encoder.conv1.folded()};
  for (const Block<Conv1d>& block : encoder.blocks) layers.push_back(block.folded());
  return layers;
}

// The identity that a transformer adds goes into its last bias.
std::vector<Affine> fold_head(const Stn& stn) {
  const Tensor bias = add(stn.fc3.bias, identity({stn.k, stn.k}, stn.fc3.bias.device()).flatten());
  return {stn.fc1.folded(), stn.fc2.folded(), {stn.fc3.weight, bias}};
}

std::vector<Affine> fold_head(const PointNet& model) {
  std::vector<Affine> layers;
  layers.reserve(model.hidden.size() + 1);
  for (const Block<Linear>& block : model.hidden) layers.push_back(block.folded());
  layers.push_back({model.output.weight, model.output.bias});
  return layers;
}

// In fp32: heads are a hundredth of the work.
Tensor run_head(const std::vector<Affine>& head, Tensor x, PointKernel kernel) {
  const TraceRange range("head");
  for (const Affine& layer : head) {
    x = head_linear(x, layer, &layer == &head.back() ? Activation::kNone : Activation::kRelu,
                    kernel);
  }
  return x;
}

FusedOptions with_common_kernel(const Encoder& encoder, FusedOptions options) {
  std::vector<PointMlpWidths> passes{widths_of(fold_point_layers(encoder))};
  if (encoder.stn) passes.push_back(widths_of(fold_point_layers(*encoder.stn)));
  if (encoder.fstn) {
    passes.push_back(widths_of(fold_point_layers(*encoder.fstn, {encoder.conv1.folded()})));
  }
  options.kernel = choose_kernel(options.kernel, encoder.device(), options.precision, passes);
  if (!has_mma(options.kernel)) options.skipping = Skipping::kNever;
  return options;
}

}  // namespace

FusedStn::FusedStn(const Stn& stn, FusedOptions options, const std::vector<Affine>& front)
    : name_(stn.name),
      k_(stn.k),
      points_(fold_point_layers(stn, front), Activation::kRelu, options.kernel, options.precision),
      head_(fold_head(stn)) {}

Tensor FusedStn::forward(const PointBatch& batch, const Recorder& record,
                         const Tensor& input_transforms) const {
  const TraceRange range(name_.c_str());
  const Tensor pooled = record(name_, "pool", points_.max_over(batch, {{0, input_transforms}}));
  return record(name_, "transform",
                run_head(head_, pooled, kernel()).reshape({pooled.size(0), k_, k_}));
}

FusedEncoder::FusedEncoder(const Encoder& encoder, FusedOptions options)
    : name_(encoder.name),
      options_(with_common_kernel(encoder, options)),
      points_(fold_point_layers(encoder),
              encoder.relu_before_max ? Activation::kRelu : Activation::kNone, options_.kernel,
              options_.precision) {
  if (encoder.stn) stn_ = std::make_unique<FusedStn>(*encoder.stn, options_);
  if (encoder.fstn) {
    fstn_ = std::make_unique<FusedStn>(*encoder.fstn, options_,
                                       std::vector<Affine>{encoder.conv1.folded()});
  }
}

Tensor FusedEncoder::forward(const Clouds& clouds, const Recorder& record) const {
  const PointBatch batch(clouds, options_.skipping);
  const Tensor input_transforms = stn_ ? stn_->forward(batch, record) : Tensor();
  const Tensor feature_transforms =
      fstn_ ? fstn_->forward(batch, record, input_transforms) : Tensor();
  const TraceRange range(name_.c_str());
  return record(name_, "pool",
                points_.max_over(batch, {{0, input_transforms}, {1, feature_transforms}}));
}

FusedPointNet::FusedPointNet(const PointNet& model, FusedOptions options)
    : feat_(model.feat, options), head_(fold_head(model)), info_(model.info()) {
  info_.precision = precision_of(feat_.kernel());
  info_.kernel = to_string(feat_.kernel());
}

Tensor FusedPointNet::forward(const Clouds& clouds, const Recorder& record) const {
  const Tensor scores = run_head(head_, feat_.forward(clouds, record), feat_.kernel());
  return record("", "logp", softmax(scores, SoftmaxOutput::kLog));
}

}  // namespace onecu
