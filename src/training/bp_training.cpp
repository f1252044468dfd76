#include "training/bp_training.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/draw_parameters.h"

namespace onecu {
namespace {

constexpr const char* kBpRemedy = "lower the rate, or start from smaller weights";

MlpTraining to_mlp_training(const BpTraining& training) {
  require(training.bunch_size >= 1, "a bunch needs at least one sample");
  require(training.momentum >= 0 && training.momentum < 1,
          "momentum must be at least 0 and below 1, not ", training.momentum);
  require(training.rate >= 0 && training.weight_cost >= 0,
          "the rate and the weight cost must not be negative");
  MlpTraining result;
  result.optimizer = damped_momentum(training.rate, training.momentum, training.weight_cost);
  result.loss_scale = static_cast<float>(1.0 / training.bunch_size / training.bunch_size);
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
    weights.tensors[mlp_layer_name(i) + ".weight"] = {transposed(layers[i].weights, widths[i]),
                                                      {widths[i + 1], widths[i]}};
    weights.tensors[mlp_layer_name(i) + ".bias"] = {layers[i].biases, {widths[i + 1]}};
  }
  return weights;
}

TrainingSetup bp_training(const std::vector<BpLayer>& layers, Device device,
                          const BpTraining& training, std::shared_ptr<BatchSource> batches,
                          Ranks& ranks) {
  const MlpTraining checked = to_mlp_training(training);
  const MemoryWeights weights = to_mlp_weights(layers);
  TrainingSetup setup =
      mlp_training(mlp(Scope(weights), widths_of(layers), training.dropout, device), checked,
                   std::move(batches), 1, ranks);
  setup.remedy = kBpRemedy;
  return setup;
}

std::vector<BpLayer> bp_layers_of(const Graph& graph, int64_t steps) {
  const MemoryWeights weights = state_dict(graph);
  const auto values_of = [&](const std::string& name) -> const std::vector<float>& {
    const std::vector<float>& values = weights.tensors.at(name).values;
    require(std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
            "training has diverged: the weights are not finite after ", steps, " bunches; ",
            kBpRemedy);
    return values;
  };
  std::vector<BpLayer> layers;
  for (size_t i = 0; weights.contains(mlp_layer_name(i) + ".bias"); ++i) {
    const std::vector<float>& biases = values_of(mlp_layer_name(i) + ".bias");
    layers.push_back(
        {transposed(values_of(mlp_layer_name(i) + ".weight"), static_cast<int64_t>(biases.size())),
         biases});
  }
  return layers;
}

}  // namespace onecu
