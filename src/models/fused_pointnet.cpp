#include "models/fused_pointnet.h"

#include "core/trace.h"
#include "ops/binary.h"
#include "ops/fill.h"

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
std::vector<HeadLayer> fold_head(const Stn& stn, PointKernel kernel) {
  const Tensor bias = add(stn.fc3.bias, identity({stn.k, stn.k}, stn.fc3.bias.device()).flatten());
  return {{stn.fc1.folded(), kernel}, {stn.fc2.folded(), kernel}, {{stn.fc3.weight, bias}, kernel}};
}

std::vector<HeadLayer> fold_head(const PointNet& model, PointKernel kernel) {
  std::vector<HeadLayer> layers;
  layers.reserve(model.hidden.size() + 1);
  for (const Block<Linear>& block : model.hidden) layers.emplace_back(block.folded(), kernel);
  layers.emplace_back(Affine{model.output.weight, model.output.bias}, kernel);
  return layers;
}

Tensor run_head(const std::vector<HeadLayer>& head, Tensor x, HeadQueue& steps) {
  const TraceRange range("head");
  for (const HeadLayer& layer : head) {
    x = steps.linear(x, layer, &layer == &head.back() ? Activation::kNone : Activation::kRelu);
  }
  return x;
}

// A recorder reads the value at once.
Tensor record_step(const Recorder& record, const std::string& prefix, const char* name,
                   const Tensor& value, HeadQueue& steps) {
  if (record.on()) steps.run();
  return record(prefix, name, value);
}

FusedOptions with_common_kernel(const Encoder& encoder, FusedOptions options) {
  std::vector<PointMlpWidths> passes{widths_of(fold_point_layers(encoder))};
  if (encoder.stn) passes.push_back(widths_of(fold_point_layers(*encoder.stn)));
  if (encoder.fstn) {
    passes.push_back(widths_of(fold_point_layers(*encoder.fstn, {encoder.conv1.folded()})));
  }
  options.kernel = choose_kernel(options.kernel, encoder.device(), options.precision, passes);
  if (!can_prune(options.kernel)) options.skipping = Pruning::kNever;
  return options;
}

}  // namespace

FusedStn::FusedStn(const Stn& stn, FusedOptions options, const std::vector<Affine>& front)
    : name_(stn.name),
      k_(stn.k),
      points_(fold_point_layers(stn, front), Activation::kRelu, options.kernel, options.precision),
      head_(fold_head(stn, points_.kernel())) {}

Tensor FusedStn::forward(const Clouds& clouds, const Recorder& record) const {
  HeadQueue steps(kernel(), clouds.count());
  Tensor transforms = forward(clouds, record, {}, steps);
  steps.run();
  return transforms;
}

Tensor FusedStn::forward(const PointBatch& batch, const Recorder& record,
                         const Tensor& input_transforms, HeadQueue& steps) const {
  const TraceRange range(name_.c_str());
  const Tensor pooled = record_step(record, name_, "pool",
                                    points_.max_over(batch, {{0, input_transforms}}, steps), steps);
  return record_step(record, name_, "transform",
                     run_head(head_, pooled, steps).reshape({pooled.size(0), k_, k_}), steps);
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
  HeadQueue steps(kernel(), clouds.count());
  Tensor pooled = forward(clouds, record, steps);
  steps.run();
  return pooled;
}

Tensor FusedEncoder::forward(const Clouds& clouds, const Recorder& record, HeadQueue& steps) const {
  const PointBatch batch(clouds, options_.skipping);
  const Tensor input_transforms = stn_ ? stn_->forward(batch, record, {}, steps) : Tensor();
  const Tensor feature_transforms =
      fstn_ ? fstn_->forward(batch, record, input_transforms, steps) : Tensor();
  const TraceRange range(name_.c_str());
  return record_step(
      record, name_, "pool",
      points_.max_over(batch, {{0, input_transforms}, {1, feature_transforms}}, steps), steps);
}

FusedPointNet::FusedPointNet(const PointNet& model, FusedOptions options)
    : feat_(model.feat, options), head_(fold_head(model, feat_.kernel())), info_(model.info()) {
  info_.precision = precision_of(feat_.kernel());
  info_.kernel = to_string(feat_.kernel());
}

Tensor FusedPointNet::forward(const Clouds& clouds, const Recorder& record) const {
  const Tensor logp({clouds.count(), info_.classes}, info_.device);
  classify(clouds, record, logp);
  return record("", "logp", logp);
}

void FusedPointNet::forward_into(const Clouds& clouds, const Tensor& logp) const {
  classify(clouds, {}, logp);
}

void FusedPointNet::classify(const Clouds& clouds, const Recorder& record,
                             const Tensor& logp) const {
  HeadQueue steps(feat_.kernel(), clouds.count());
  steps.log_softmax(run_head(head_, feat_.forward(clouds, record, steps), steps), logp);
  steps.run();
}

}  // namespace onecu
