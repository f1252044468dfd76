// PointNet's loss and gradients for one batch, by either path.
#pragma once

#include <functional>
#include <memory>

#include "core/cuda_graph.h"
#include "core/random.h"
#include "layers/parameter_set.h"
#include "models/pointnet.h"

namespace onecu {

struct GradientOptions {
  bool fused = true;
  Precision precision = Precision::kFp16;  // The least that is accepted.
  float dropout = 0.4F;
  float regulariser = 1e-3F;  // The weight of the feature transform's orthogonality loss.
  float label_smoothing = 0;
  // If set, a backward pass calls it whenever the work on the current stream completes all the flat
  // gradients from `first` on. A replayed pass repeats what it queued.
  std::function<void(const float* first)> on_complete = nullptr;
};

// Both lie on the device, and hold until the next step.
struct StepResult {
  Tensor loss;  // [1]
  Tensor logp;  // [clouds, classes]
};

class TrainablePointNet {
 public:
  TrainablePointNet(const Weights& weights, Device device, const GradientOptions& options = {});
  TrainablePointNet(const TrainablePointNet&) = delete;
  TrainablePointNet& operator=(const TrainablePointNet&) = delete;

  // It shares its tensors with parameters(), so it is always current.
  const PointNet& model() const { return model_; }
  const ParameterSet& parameters() const { return parameters_; }

  // What really runs: fp16 only on the fused path, on tensor cores, with hidden point layers of at
  // most 128 channels.
  Precision precision() const { return precision_; }

  // Queues one forward and backward pass in training mode: it overwrites parameters().gradients()
  // and updates the running statistics. The batch lies on the device and has at least two clouds,
  // none of them empty. Equal inputs give equal bits. Nothing waits for the device, and a batch in
  // the same buffers and of the same sizes as the one before is replayed as a CUDA graph.
  //
  // The dropout mask is dropout(ones([clouds, width]), options.dropout, dropout_key). `record` gets
  // it as "dropout.mask", the tensors of inference, and the gradient at each as "NAME.grad". On the
  // fused path it gets no per-point tensors.
  StepResult compute_gradients(const Clouds& batch, const IndexTensor& labels,
                               RandomKey dropout_key, const Recorder& record = {});

 private:
  void check_batch(const Clouds& batch) const;
  StepResult run(const Clouds& batch, const IndexTensor& labels, const Tensor& dropout_mask,
                 const Recorder& record) const;

  PointNet model_;
  ParameterSet parameters_;
  GradientOptions options_;
  Precision precision_;
  Tensor dropout_masks_;  // Kept, so that a graph finds each step's mask at one address.
  CudaGraph replay_;
  StepResult replayed_;
};

}  // namespace onecu
