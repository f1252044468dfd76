#include <algorithm>

#include "api/predictor.h"
#include "onecu/onecu.h"
#include "training/bp_trainer.h"

namespace onecu {
inline namespace v1 {

struct BpNetwork::Implementation {
  Implementation(const std::vector<BpLayer>& layers, Device device, const BpTraining& training)
      : trainer(layers, device, training), slab_rows(round_up(16384, training.bunch_size)) {}

  bool on_gpu() const { return trainer.model().device() == Device::kCuda; }

  // Calls work(inputs, targets) with whole bunches on the device, a bounded number at a time.
  template <class Work>
  void in_slabs(int64_t frames, const float* inputs, const float* targets, const Work& work) const {
    require(frames == 0 || (frames > 0 && inputs != nullptr && targets != nullptr),
            "the frame count must not be negative, nor the inputs and targets null");
    const FirstGpuScope gpu(on_gpu());
    const Mlp& model = trainer.model();
    for (int64_t first = 0; first < frames; first += slab_rows) {
      const auto slab = [&](const float* rows, int64_t width) {
        return Tensor::borrow(const_cast<float*>(rows) + first * width,
                              {std::min(slab_rows, frames - first), width}, Memory::kHost)
            .to(model.device());
      };
      work(slab(inputs, model.widths().front()), slab(targets, model.widths().back()));
    }
  }

  BpTrainer trainer;
  int64_t slab_rows;
};

BpNetwork::BpNetwork(const std::vector<int64_t>& layer_sizes, const std::vector<BpWeights>& start,
                     const BpOptions& options) {
  std::vector<BpLayer> layers;
  layers.reserve(start.size());
  for (const BpWeights& layer : start) layers.push_back({layer.weights, layer.biases});
  require(widths_of(layers) == layer_sizes, "the starting weights do not have the layers' sizes");
  const FirstGpuScope gpu(options.device != ModelOptions::Device::kCpu);
  const BpTraining training{options.bunch_size,
                            options.rate,
                            options.momentum,
                            options.weight_cost,
                            {options.visible_omit, options.hidden_omit},
                            options.seed};
  implementation_ =
      std::make_unique<Implementation>(layers, choose_device(options.device), training);
}

BpNetwork::~BpNetwork() = default;

void BpNetwork::train(int64_t frames, const float* inputs, const float* targets) {
  implementation_->in_slabs(frames, inputs, targets, [&](const Tensor& x, const Tensor& y) {
    implementation_->trainer.train(x, y);
  });
}

double BpNetwork::cross_validate(int64_t frames, const float* inputs, const float* targets) const {
  double error = 0;
  implementation_->in_slabs(frames, inputs, targets, [&](const Tensor& x, const Tensor& y) {
    error += implementation_->trainer.cross_validate(x, y);
  });
  return error;
}

std::vector<BpWeights> BpNetwork::weights() const {
  const FirstGpuScope gpu(implementation_->on_gpu());
  std::vector<BpWeights> weights;
  for (BpLayer& layer : implementation_->trainer.layers())
    weights.push_back({std::move(layer.weights), std::move(layer.biases)});
  return weights;
}

}  // namespace v1
}  // namespace onecu
