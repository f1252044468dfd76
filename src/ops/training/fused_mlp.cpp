#include "ops/training/fused_mlp.h"

#include "backends/cuda/mlp_step/round_trip.h"
#include "backends/cuda/mlp_step/weight_step.h"
#include "backends/cuda/mlp_step/wide_layer.h"
#include "core/cuda_check.h"

namespace onecu {

struct FusedMlp::Pass {
  MlpPassArgs args;
  Tensor scratch;
};

FusedMlp::FusedMlp(const std::vector<Layer>& layers, bool split) {
  if (layers.size() > kMostFusedLayers || layers[0].values.weight.device() != Device::kCuda ||
      gpu_info().code_capability < 80) {
    return;
  }
  network_.split = split;
  for (const Layer& layer : layers) {
    MlpLayerArgs& args = network_.layers[network_.layer_count++];
    args.in = static_cast<int>(layer.values.in());
    args.out = static_cast<int>(layer.values.out());
    args.weight = layer.values.weight.data();
    args.bias = layer.values.bias.data();
    args.weight_gradient = layer.gradients.weight.data();
    args.bias_gradient = layer.gradients.bias.data();
    floats_per_row_ += padded_width(args.in) + padded_width(args.out);
  }
}

bool FusedMlp::takes(const MlpBatch& batch) const {
  return network_.layer_count > 0 && batch.size() > 0 &&
         batch.size() * floats_per_row_ <= INT32_MAX;
}

FusedMlp::Pass FusedMlp::begin(const MlpBatch& batch,
                               const std::vector<DropoutMask>& dropout_masks) const {
  require(takes(batch), "the fused MLP kernels cannot run this batch");
  Pass pass{network_, Tensor({batch.size() * floats_per_row_}, Device::kCuda)};
  MlpPassArgs& args = pass.args;
  args.rows = static_cast<int>(batch.size());
  args.samples = batch.inputs.data();
  args.targets = batch.targets.data();
  args.picked = batch.rows.data();
  args.error_scale = 2 * batch.loss_scale;
  float* next = pass.scratch.data();
  for (int i = 0; i < args.layer_count; ++i) {
    MlpLayerArgs& layer = args.layers[i];
    layer.dropout = dropout_masks[i];
    layer.input = next;
    layer.gradient = layer.input + batch.size() * padded_width(layer.in);
    next = layer.gradient + batch.size() * padded_width(layer.out);
  }
  return pass;
}

#if ONECU_WITH_CUDA
void FusedMlp::write_gradients(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                               const std::function<void(size_t layer)>& queued) const {
  const Pass pass = begin(batch, dropout_masks);
  const int layers = pass.args.layer_count;
  if (cuda::mlp::suits_round_trip(pass.args)) {
    cuda::mlp::round_trip(pass.args);
    cuda::mlp::write_gradients(pass.args, 0, layers);
    for (int i = layers - 1; i >= 0; --i) queued(i);
    return;
  }
  cuda::mlp::wide_forward(pass.args);
  for (int i = layers - 1; i >= 0; --i) {
    cuda::mlp::write_gradients(pass.args, i, 1);
    queued(i);
    if (i > 0) cuda::mlp::wide_backward(pass.args, i);
  }
}

void FusedMlp::update_weights(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                              const OptimizerStep& optimizer) const {
  const Pass pass = begin(batch, dropout_masks);
  if (cuda::mlp::suits_round_trip(pass.args)) {
    cuda::mlp::round_trip(pass.args);
  } else {
    cuda::mlp::wide_forward(pass.args);
    for (int i = pass.args.layer_count - 1; i > 0; --i) cuda::mlp::wide_backward(pass.args, i);
  }
  cuda::mlp::update_weights(pass.args, optimizer);
}
#else
// Without CUDA no batch is taken, so begin() throws.
void FusedMlp::write_gradients(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                               const std::function<void(size_t layer)>& /*queued*/) const {
  begin(batch, dropout_masks);
}

void FusedMlp::update_weights(const MlpBatch& batch, const std::vector<DropoutMask>& dropout_masks,
                              const OptimizerStep& /*optimizer*/) const {
  begin(batch, dropout_masks);
}
#endif

}  // namespace onecu
