// A CUDA graph depends on the addresses of its batch. This copies the batches of a source that
// allocates each one anew into buffers that stay, for as long as their sizes do.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "training/graph_trainer.h"

namespace onecu {

class SteadyBatches : public BatchSource {
 public:
  explicit SteadyBatches(std::shared_ptr<BatchSource> source) : source_(std::move(source)) {}

  int64_t steps_per_epoch() const override { return source_->steps_per_epoch(); }
  int64_t batch_size() const override { return source_->batch_size(); }
  int64_t samples_per_epoch() const override { return source_->samples_per_epoch(); }
  TrainingSettings settings() const override { return source_->settings(); }

  TrainingBatch draw(int64_t step) override {
    TrainingBatch batch = source_->draw(step);
    Inputs& inputs = batch.inputs;
    if (inputs.clouds.count() > 0) inputs.clouds = steady(inputs.clouds);
    per_sample_.resize(inputs.per_sample.size());
    for (size_t i = 0; i < per_sample_.size(); ++i)
      make_steady(inputs.per_sample[i], per_sample_[i]);
    make_steady(batch.targets.values, values_);
    if (batch.targets.labels.defined())
      batch.targets.labels = copied(batch.targets.labels, labels_);
    return batch;
  }

 private:
  template <class T>
  static TensorOf<T> copied(const TensorOf<T>& from, TensorOf<T>& buffer) {
    if (buffer.shape() != from.shape()) buffer = TensorOf<T>(from.shape(), from.device());
    buffer.copy_from_async(from);
    return buffer;
  }

  static void make_steady(Operand& operand, Tensor& buffer) {
    if (operand.defined() && !operand.is_packed()) operand = copied(operand.plain(), buffer);
  }

  Clouds steady(const Clouds& clouds) {
    const Shape points{clouds.points().elements()}, offsets{clouds.count() + 1};
    if (points_.shape() != points) points_ = Tensor(points, clouds.device());
    if (offsets_.shape() != offsets) offsets_ = Clouds::Offsets(offsets, clouds.device());
    Clouds result = clouds.laid_out_in(points_, offsets_);
    result.points().copy_from_async(clouds.points());
    return result;
  }

  std::shared_ptr<BatchSource> source_;
  Tensor points_, values_;
  Clouds::Offsets offsets_;
  IndexTensor labels_;
  std::vector<Tensor> per_sample_;
};

}  // namespace onecu
