// One training step's pass through PointNet, written once for both paths. `Steps` is
// PlainPointSteps or FusedPointSteps. Each constructor is a forward pass.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/trace.h"
#include "layers/block_step.h"
#include "models/pointnet.h"
#include "ops/training/moment_norm.h"
#include "ops/transform.h"

namespace onecu {

template <class Layer>
std::vector<const Block<Layer>*> pointers_to(const std::vector<Block<Layer>>& blocks) {
  std::vector<const Block<Layer>*> pointers;
  pointers.reserve(blocks.size());
  for (const Block<Layer>& block : blocks) pointers.push_back(&block);
  return pointers;
}

// Hidden blocks and an output layer, on a row for each cloud.
class HeadStep {
 public:
  struct Layers {
    std::vector<const Block<Linear>*> hidden;
    const Linear* output;
    std::string output_name;
  };

  // The mask, if defined, is for the last hidden block.
  HeadStep(Layers layers, Tensor x, const Recorder& record, const Tensor& dropout_mask = {})
      : layers_(std::move(layers)), record_(record) {
    for (const Block<Linear>* block : layers_.hidden) {
      steps_.emplace_back(*block, x, record,
                          block == layers_.hidden.back() ? dropout_mask : Tensor());
      x = steps_.back().output();
    }
    const Affine last{layers_.output->weight, layers_.output->bias};
    y_ = record("", layers_.output_name.c_str(),
                linear(x, last, Activation::kNone, SumOrder::kFastest));
  }

  const Tensor& output() const { return y_; }

  Tensor backward(Tensor dy) const {
    record_.gradient("", layers_.output_name.c_str(), dy);
    const Tensor& x = steps_.back().output();
    on_side_stream({x, dy}, [&] {
      linear_backward_weight(x, dy, layers_.output->weight_gradient);
      sum_into(layers_.output->bias_gradient, dy, 0);
    });
    dy = linear_backward_input(dy, layers_.output->weight);
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) dy = step->backward(dy);
    return dy;
  }

 private:
  Layers layers_;
  const Recorder& record_;
  std::vector<BlockStep<Linear>> steps_;
  Tensor y_;
};

// Blocks on every point, and the maximum of the last one's output over each cloud.
template <class Steps>
class PoolingStep {
 public:
  using Points = typename Steps::Points;

  PoolingStep(const std::vector<const Block<Conv1d>*>& blocks, Points x, const Recorder& record)
      : prefix_(blocks.back()->prefix()), record_(record) {
    for (size_t i = 0; i + 1 < blocks.size(); ++i) {
      lifts_.emplace_back(*blocks[i], x, record);
      x = lifts_.back().output();
    }
    pool_ = std::make_unique<typename Steps::Pool>(*blocks.back(), x, record);
    record(prefix_, "pool", output());
  }

  const Tensor& output() const { return pool_->output(); }

  // Once only: it lets go of each layer's points as it passes.
  Points backward(const Tensor& dy, InputGradient input) {
    Points gradient = pool_->backward(record_.gradient(prefix_, "pool", dy));
    pool_.reset();
    for (; !lifts_.empty(); lifts_.pop_back()) {
      gradient =
          lifts_.back().backward(gradient, lifts_.size() > 1 ? InputGradient::kNeeded : input);
    }
    return gradient;
  }

 private:
  std::string prefix_;
  const Recorder& record_;
  std::vector<typename Steps::Lift> lifts_;
  std::unique_ptr<typename Steps::Pool> pool_;
};

// A transformer, and its transforms applied to the points that it looked at.
template <class Steps>
class AlignmentStep {
 public:
  using Points = typename Steps::Points;

  AlignmentStep(const Stn& stn, const Points& x, const std::string& name, const Recorder& record)
      : stn_(stn),
        record_(record),
        pooling_({&stn.conv1, &stn.conv2, &stn.conv3}, x, record),
        head_({{&stn.fc1, &stn.fc2}, &stn.fc3, child_name(stn.name, "fc3")}, pooling_.output(),
              record),
        transforms_(record(stn.name, "transform", to_transforms(head_.output(), stn.k))),
        align_(x, transforms_, name, record) {}

  const Tensor& transforms() const { return transforms_; }
  Points output() const { return align_.output(); }

  // `from_loss`, if defined, is a further gradient at the transforms; it may be side work.
  Points backward(const Points& dy, const Tensor& from_loss, InputGradient input) {
    const TraceRange range(stn_.name.c_str());
    const Tensor at_transforms = align_.backward_to_transforms(dy);
    if (from_loss.defined()) {
      join_side_stream();
      add_(at_transforms, from_loss);
    }
    record_.gradient(stn_.name, "transform", at_transforms);
    const Points through_stn =
        pooling_.backward(head_.backward(at_transforms.reshape(head_.output().shape())), input);
    return input == InputGradient::kNeeded ? align_.backward_to_points(dy, through_stn) : Points();
  }

 private:
  const Stn& stn_;
  const Recorder& record_;
  PoolingStep<Steps> pooling_;
  HeadStep head_;
  Tensor transforms_;
  typename Steps::Align align_;
};

template <class Steps>
class EncoderStep {
 public:
  using Points = typename Steps::Points;

  EncoderStep(const Encoder& encoder, Points x, const Recorder& record) {
    if (encoder.stn)
      x = align(input_alignment_, *encoder.stn, x, child_name(encoder.name, "aligned_points"),
                record);
    first_ = std::make_unique<typename Steps::Lift>(encoder.conv1, x, record);
    x = first_->output();
    if (encoder.fstn)
      x = align(feature_alignment_, *encoder.fstn, x, child_name(encoder.name, "aligned_features"),
                record);
    pooling_ = std::make_unique<PoolingStep<Steps>>(pointers_to(encoder.blocks), x, record);
  }

  const Tensor& output() const { return pooling_->output(); }
  // Undefined if the encoder has none.
  Tensor feature_transforms() const {
    return feature_alignment_ ? feature_alignment_->transforms() : Tensor();
  }

  void backward(const Tensor& dy, const Tensor& at_feature_transforms,
                const std::function<void()>& after_feature_alignment) {
    Points gradient = pooling_->backward(dy, InputGradient::kNeeded);
    if (feature_alignment_) {
      gradient =
          feature_alignment_->backward(gradient, at_feature_transforms, InputGradient::kNeeded);
      after_feature_alignment();
    }
    gradient = first_->backward(gradient,
                                input_alignment_ ? InputGradient::kNeeded : InputGradient::kUnused);
    if (input_alignment_) input_alignment_->backward(gradient, {}, InputGradient::kUnused);
  }

 private:
  using Alignment = std::unique_ptr<AlignmentStep<Steps>>;

  static Points align(Alignment& step, const Stn& stn, const Points& x, const std::string& name,
                      const Recorder& record) {
    const TraceRange range(stn.name.c_str());
    step = std::make_unique<AlignmentStep<Steps>>(stn, x, name, record);
    return step->output();
  }

  Alignment input_alignment_;
  std::unique_ptr<typename Steps::Lift> first_;
  Alignment feature_alignment_;
  std::unique_ptr<PoolingStep<Steps>> pooling_;
};

}  // namespace onecu
