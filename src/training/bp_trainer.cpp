#include "training/bp_trainer.h"

#include <algorithm>
#include <cmath>

#include "training/mlp_ranks.h"

namespace onecu {
namespace {

MlpTraining to_mlp_training(const BpTraining& training) {
  require(training.bunch_size >= 1, "a bunch needs at least one sample");
  require(training.momentum >= 0 && training.momentum < 1,
          "momentum must be at least 0 and below 1, not ", training.momentum);
  require(training.rate >= 0 && training.weight_cost >= 0,
          "the rate and the weight cost must not be negative");
  MlpTraining result;
  result.optimizer = damped_momentum(training.rate, training.momentum, training.weight_cost);
  result.dropout = training.dropout;
  result.seed = training.seed;
  result.math = training.math;
  return result;
}

// In strips that stay in the cache, since each run of a recipe turns every matrix twice.
std::vector<float> transposed(const std::vector<float>& matrix, int64_t rows) {
  constexpr int64_t kStripRows = 16;
  const int64_t columns = static_cast<int64_t>(matrix.size()) / rows;
  std::vector<float> result(matrix.size());
  for (int64_t first = 0; first < rows; first += kStripRows) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(rows, first + kStripRows); ++row)
        result[column * rows + row] = matrix[row * columns + column];
    }
  }
  return result;
}

}  // namespace

MlpWidths widths_of(const std::vector<BpLayer>& layers) {
  MlpWidths widths;
  for (const BpLayer& layer : layers) {
    require(layer.outputs() > 0, "a layer has no biases");
    if (widths.empty()) widths.push_back(layer.inputs());
    require(static_cast<int64_t>(layer.weights.size()) == widths.back() * layer.outputs(), "layer ",
            widths.size(), " has ", layer.weights.size(), " weights, not ", widths.back(), " x ",
            layer.outputs());
    widths.push_back(layer.outputs());
  }
  require_mlp_widths(widths);
  return widths;
}

MemoryWeights to_mlp_weights(const std::vector<BpLayer>& layers) {
  const MlpWidths widths = widths_of(layers);
  MemoryWeights weights;
  for (size_t i = 0; i < layers.size(); ++i) {
    weights.tensors[Mlp::layer_name(i) + ".weight"] = {transposed(layers[i].weights, widths[i]),
                                                       {widths[i + 1], widths[i]}};
    weights.tensors[Mlp::layer_name(i) + ".bias"] = {layers[i].biases, {widths[i + 1]}};
  }
  return weights;
}

BpTrainer::BpTrainer(const std::vector<BpLayer>& layers, Device device, const BpTraining& training,
                     Ranks& ranks)
    : bunch_size_(training.bunch_size),
      ranks_(ranks),
      trainer_(to_mlp_weights(layers), widths_of(layers), device, to_mlp_training(training)) {}

void BpTrainer::train(const Tensor& inputs, const Tensor& targets) {
  require(inputs.size(0) == targets.size(0), inputs.size(0), " inputs have ", targets.size(0),
          " targets");
  for (int64_t first = 0; first + bunch_size_ <= inputs.size(0); first += bunch_size_) {
    MlpBatch batch;
    batch.inputs = inputs.slice(first, bunch_size_);
    batch.targets = targets.slice(first, bunch_size_);
    batch.loss_scale = static_cast<float>(1.0 / bunch_size_ / bunch_size_);
    step_together(ranks_, trainer_, batch);
  }
}

double BpTrainer::cross_validate(const Tensor& inputs, const Tensor& targets) const {
  return squared_error_together(ranks_, model(), inputs, targets);
}

std::vector<BpLayer> BpTrainer::layers() const {
  const MemoryWeights weights = trainer_.weights();
  const MlpWidths& widths = model().widths();
  const auto values_of = [&](const std::string& name) -> const std::vector<float>& {
    const std::vector<float>& values = weights.tensors.at(name).values;
    require(std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
            "training has diverged: the weights are not finite after ", steps(),
            " bunches; lower the rate, or start from smaller weights");
    return values;
  };
  std::vector<BpLayer> layers;
  for (size_t i = 0; i + 1 < widths.size(); ++i) {
    layers.push_back({transposed(values_of(Mlp::layer_name(i) + ".weight"), widths[i + 1]),
                      values_of(Mlp::layer_name(i) + ".bias")});
  }
  return layers;
}

}  // namespace onecu
