#include "models/trainable_pointnet.h"

#include <algorithm>
#include <vector>

#include "layers/fused_point_steps.h"
#include "layers/plain_point_steps.h"
#include "models/pointnet_step.h"
#include "ops/dropout.h"
#include "ops/losses.h"

namespace onecu {
namespace {

// A graph keeps its own copy of a step's memory, and only a short step gains from one.
constexpr int64_t kMaxReplayedRows = int64_t{1} << 18;
constexpr int64_t kMaxBatchClouds = 32768;
constexpr int64_t kMaxBatchRows = int64_t{1} << 24;

void list_stn(Stn& stn, ParameterList& list) {
  for (Block<Conv1d>* block : {&stn.conv1, &stn.conv2, &stn.conv3}) block->list_parameters(list);
  for (Block<Linear>* block : {&stn.fc1, &stn.fc2}) block->list_parameters(list);
  stn.fc3.list_parameters(list, child_name(stn.name, "fc3"));
}

ParameterList list_pointnet(PointNet& model) {
  ParameterList list;
  if (model.feat.stn) list_stn(*model.feat.stn, list);
  model.feat.conv1.list_parameters(list);
  if (model.feat.fstn) list_stn(*model.feat.fstn, list);
  for (Block<Conv1d>& block : model.feat.blocks) block.list_parameters(list);
  for (Block<Linear>& block : model.hidden) block.list_parameters(list);
  model.output.list_parameters(list, model.output_name);
  return list;
}

// The last block of a chain may be of any width, since its output is not stored.
bool chain_runs_in_half(const std::vector<const Block<Conv1d>*>& blocks) {
  return std::all_of(blocks.begin(), blocks.end(), [&](const Block<Conv1d>* block) {
    return runs_in_half(block->layer.weight.device(), block->in_features(),
                        block == blocks.back() ? 1 : block->out_features());
  });
}

bool encoder_runs_in_half(const Encoder& encoder) {
  std::vector<const Block<Conv1d>*> main = pointers_to(encoder.blocks);
  main.insert(main.begin(), &encoder.conv1);
  const auto stn_runs = [](const Stn* stn) {
    return stn == nullptr || chain_runs_in_half({&stn->conv1, &stn->conv2, &stn->conv3});
  };
  return chain_runs_in_half(main) && stn_runs(encoder.stn.get()) && stn_runs(encoder.fstn.get());
}

template <class Steps>
StepResult run_step(const PointNet& model, const GradientOptions& options,
                    const typename Steps::Points& points, const IndexTensor& labels,
                    const Tensor& dropout_mask, const Recorder& record) {
  auto forward_range = std::make_unique<TraceRange>("forward");
  EncoderStep<Steps> encoder(model.feat, points, record);
  const HeadStep head({pointers_to(model.hidden), &model.output, model.output_name},
                      encoder.output(), record, dropout_mask);
  const Tensor logp = record("", "logp", model.log_softmax.forward(head.output()));
  const Loss loss = nll_loss(logp, labels, options.label_smoothing);
  Loss regulariser;
  if (model.feat.fstn && options.regulariser != 0) {
    const Tensor transforms = encoder.feature_transforms();
    on_side_stream({transforms, loss.value}, [&] {
      regulariser = orthogonality_loss(transforms, options.regulariser);
      add_(loss.value, regulariser.value);
    });
  }
  forward_range.reset();

  const TraceRange range("backward");
  const Tensor at_scores =
      model.log_softmax.backward(logp, record.gradient("", "logp", loss.gradient));
  const auto complete_from = [&](const Tensor& gradient) {
    if (options.on_complete) on_side_stream({}, [&] { options.on_complete(gradient.data()); });
  };
  const Tensor at_features = head.backward(at_scores);
  complete_from(model.hidden[0].layer.weight_gradient);
  encoder.backward(at_features, regulariser.gradient,
                   [&] { complete_from(model.feat.fstn->conv1.layer.weight_gradient); });
  return {loss.value, logp};
}

CudaGraph::Signature signature_of(const Clouds& batch, const IndexTensor& labels,
                                  const Tensor& mask) {
  const Segments segments = batch.segments();
  CudaGraph::Signature signature{reinterpret_cast<intptr_t>(batch.points().data()),
                                 reinterpret_cast<intptr_t>(segments.offsets), segments.first_row,
                                 reinterpret_cast<intptr_t>(labels.data()),
                                 reinterpret_cast<intptr_t>(mask.data())};
  for (int64_t cloud = 0; cloud < batch.count(); ++cloud) signature.push_back(batch.size(cloud));
  return signature;
}

}  // namespace

TrainablePointNet::TrainablePointNet(const Weights& weights, Device device,
                                     const GradientOptions& options)
    : model_(weights, device), parameters_(list_pointnet(model_)), options_(options) {
  const bool half = options.fused && options.precision == Precision::kFp16;
  precision_ = half && encoder_runs_in_half(model_.feat) ? Precision::kFp16 : Precision::kFp32;
}

StepResult TrainablePointNet::compute_gradients(const Clouds& batch, const IndexTensor& labels,
                                                RandomKey dropout_key, const Recorder& record) {
  check_batch(batch);
  Tensor mask;
  if (options_.dropout > 0) {
    if (dropout_masks_.size(0) < batch.count()) {
      dropout_masks_ = Tensor({batch.count(), model_.hidden.back().out_features()}, batch.device());
    }
    mask = dropout_masks_.slice(0, batch.count());
    fill_dropout_mask(mask, options_.dropout, dropout_key);
    record("dropout", "mask", mask);
  }
  if (batch.device() == Device::kCuda && options_.fused && !record.on() &&
      batch.rows() <= kMaxReplayedRows) {
    const auto work = [&] { replayed_ = run(batch, labels, mask, record); };
    if (replay_.run(signature_of(batch, labels, mask), work)) return replayed_;
  }
  return run(batch, labels, mask, record);
}

void TrainablePointNet::check_batch(const Clouds& batch) const {
  const NetworkInfo& info = model_.info();
  require(batch.device() == info.device, "the batch is not on the model's device");
  require(batch.channels() == info.channels, "model needs ", info.channels, " channels, data has ",
          batch.channels());
  require(batch.count() >= 2,
          "a training batch needs two clouds or more, for BatchNorm's statistics");
  require(batch.count() <= kMaxBatchClouds && batch.rows() <= kMaxBatchRows,
          "a training batch holds at most ", kMaxBatchClouds, " clouds and ", kMaxBatchRows,
          " points");
  for (int64_t cloud = 0; cloud < batch.count(); ++cloud) {
    require(batch.size(cloud) > 0, "cloud ", cloud, " of the batch has no points");
  }
}

StepResult TrainablePointNet::run(const Clouds& batch, const IndexTensor& labels,
                                  const Tensor& dropout_mask, const Recorder& record) const {
  if (!options_.fused) {
    return run_step<PlainPointSteps>(model_, options_, batch, labels, dropout_mask, record);
  }
  return run_step<FusedPointSteps>(model_, options_, PointMatrix::of(batch, precision_), labels,
                                   dropout_mask, record);
}

}  // namespace onecu
