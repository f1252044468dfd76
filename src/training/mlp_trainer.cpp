#include "training/mlp_trainer.h"

#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/training/take_rows.h"

namespace onecu {
namespace {

FusedMlp fused_form_of(const Mlp& model, MlpMath math) {
  std::vector<FusedMlp::Layer> layers;
  for (const Linear& layer : model.layers()) {
    layers.push_back({{layer.weight, layer.bias}, {layer.weight_gradient, layer.bias_gradient}});
  }
  return {layers, math != MlpMath::kTf32};
}

}  // namespace

MlpMath mlp_math_named(const std::string& name) {
  if (name == "plain") return MlpMath::kPlain;
  if (name == "fp32") return MlpMath::kFp32;
  require(name == "tf32", "the choices of arithmetic are fp32, tf32 and plain, not \"", name, "\"");
  return MlpMath::kTf32;
}

// At a constant rate, D is -(1 - momentum) rate times SGD's velocity.
OptimizerOptions damped_momentum(double rate, double momentum, double weight_cost) {
  OptimizerOptions options(OptimizerKind::kSgd);
  options.rate = (1 - momentum) * rate;
  options.momentum = momentum;
  options.weight_decay = weight_cost;
  options.decays_biases = false;
  return options;
}

MlpTrainer::MlpTrainer(const Weights& weights, const MlpWidths& widths, Device device,
                       const MlpTraining& training)
    : training_(training),
      model_(weights, widths, device, training.dropout),
      parameters_(ParameterSet::of(model_)),
      optimizer_(parameters_, training.optimizer),
      fused_(fused_form_of(model_, training.math)) {}

void MlpTrainer::step(const MlpBatch& batch) {
  if (!fuses(batch)) {
    compute_gradients(batch);
    return update();
  }
  require_batch(batch);
  const std::vector<DropoutMask> dropout = dropout_masks(batch);  // Before the step is counted.
  fused_.update_weights(batch, dropout, optimizer_.delegate_step());
}

void MlpTrainer::compute_gradients(const MlpBatch& batch, const GradientHook& queued) {
  require_batch(batch);
  const auto announce = [&](size_t layer) {
    if (queued) queued(gradients_of(layer));
  };
  if (fuses(batch)) return fused_.write_gradients(batch, dropout_masks(batch), announce);
  if (batch.size() == 0) {
    fill(parameters_.gradients(), 0);
    for (size_t layer = model_.layers().size(); layer-- > 0;) announce(layer);
    return;
  }
  const auto taken = [&](const Tensor& samples) {
    return batch.rows.defined() ? take_rows(samples, batch.rows) : samples;
  };
  const Mlp::Pass pass = model_.forward(taken(batch.inputs), dropout_masks(batch));
  const Tensor errors = sub(pass.output, taken(batch.targets));
  model_.backward(pass, broadcast_to(errors, errors.shape(), 2 * batch.loss_scale), announce);
}

void MlpTrainer::require_batch(const MlpBatch& batch) const {
  const MlpWidths& widths = model_.widths();
  const int64_t samples = batch.inputs.size(0);
  require(batch.inputs.shape() == Shape{samples, widths.front()} &&
              batch.targets.shape() == Shape{samples, widths.back()},
          "inputs ", batch.inputs.shape(), " and targets ", batch.targets.shape(),
          " do not suit a network of ", widths.front(), " inputs and ", widths.back(), " outputs");
  require_same_device("training", parameters_.values(), batch.inputs);
  require_same_device("training", parameters_.values(), batch.targets);
  if (batch.rows.defined()) require_same_device("training", parameters_.values(), batch.rows);
}

std::vector<DropoutMask> MlpTrainer::dropout_masks(const MlpBatch& batch) const {
  return model_.dropout_masks(RandomKey(training_.seed).fork(steps()), batch.first_row);
}

Tensor MlpTrainer::gradients_of(size_t layer) const {
  const Linear& linear = model_.layers()[layer];
  const float* first = linear.weight_gradient.data();
  return parameters_.gradients().slice(first - parameters_.gradients().data(),
                                       linear.bias_gradient.data() + linear.out_features() - first);
}

}  // namespace onecu
