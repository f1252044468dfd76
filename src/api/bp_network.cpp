#include <algorithm>

#include "api/model_options.h"
#include "core/scalar.h"
#include "onecu/onecu.h"
#include "runtime/regressor.h"
#include "training/bp_training.h"

namespace onecu {
inline namespace v1 {

struct BpNetwork::Implementation {
  Implementation(const TrainingSetup& setup, MlpWidths layer_sizes, const BpTraining& options)
      : widths(std::move(layer_sizes)),
        training(options),
        executor(setup.graph, setup.criterion, setup.target, setup.rules),
        optimizer(executor.parameters(), setup.optimizer),
        model(setup.graph),
        slab_rows(round_up(16384, options.bunch_size)) {}

  bool on_gpu() const { return model.device() == Device::kCuda; }

  // It leaves out the rows after the last whole bunch.
  void train(const Tensor& inputs, const Tensor& targets) {
    const int64_t bunch = training.bunch_size;
    for (int64_t first = 0; first + bunch <= inputs.size(0); first += bunch) {
      take_step(executor, optimizer,
                share_of_rows(inputs.slice(first, bunch), targets.slice(first, bunch), {},
                              training.noise_of(optimizer.steps())));
    }
  }

  // Calls work(inputs, targets) with whole bunches on the device, a bounded number at a time.
  template <class Work>
  void in_slabs(int64_t frames, const float* inputs, const float* targets, const Work& work) const {
    require(frames == 0 || (frames > 0 && inputs != nullptr && targets != nullptr),
            "the frame count must not be negative, nor the inputs and targets null");
    const GpuScope gpu(on_gpu());
    for (int64_t first = 0; first < frames; first += slab_rows) {
      const auto slab = [&](const float* rows, int64_t width) {
        return Tensor::borrow(const_cast<float*>(rows) + first * width,
                              {std::min(slab_rows, frames - first), width}, Memory::kHost)
            .to(model.device());
      };
      work(slab(inputs, widths.front()), slab(targets, widths.back()));
    }
  }

  MlpWidths widths;
  BpTraining training;
  TrainingExecutor executor;
  Optimizer optimizer;
  Regressor model;
  int64_t slab_rows;
};

BpNetwork::BpNetwork(const std::vector<int64_t>& layer_sizes, const std::vector<BpWeights>& start,
                     const BpOptions& options) {
  std::vector<BpLayer> layers;
  layers.reserve(start.size());
  for (const BpWeights& layer : start) layers.push_back({layer.weights, layer.biases});
  require(widths_of(layers) == layer_sizes, "the starting weights do not have the layers' sizes");
  const GpuScope gpu(options.device != ModelOptions::Device::kCpu);
  const BpTraining training{options.bunch_size,
                            options.rate,
                            options.momentum,
                            options.weight_cost,
                            {options.visible_omit, options.hidden_omit},
                            options.seed};
  implementation_ = std::make_unique<Implementation>(
      bp_training(layers, choose_device(options.device), training, nullptr), layer_sizes, training);
}

BpNetwork::~BpNetwork() = default;

void BpNetwork::train(int64_t frames, const float* inputs, const float* targets) {
  implementation_->in_slabs(frames, inputs, targets, [&](const Tensor& x, const Tensor& y) {
    implementation_->train(x, y);
  });
}

double BpNetwork::cross_validate(int64_t frames, const float* inputs, const float* targets) const {
  double error = 0;
  implementation_->in_slabs(frames, inputs, targets, [&](const Tensor& x, const Tensor& y) {
    error += implementation_->model.squared_error(x, y);
  });
  return error;
}

std::vector<BpWeights> BpNetwork::weights() const {
  const GpuScope gpu(implementation_->on_gpu());
  std::vector<BpWeights> weights;
  for (BpLayer& layer :
       bp_layers_of(implementation_->executor.plan().graph, implementation_->optimizer.steps()))
    weights.push_back({std::move(layer.weights), std::move(layer.biases)});
  return weights;
}

}  // namespace v1
}  // namespace onecu
