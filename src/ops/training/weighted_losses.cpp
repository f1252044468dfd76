#include "ops/training/weighted_losses.h"

#include "backends/for_each.h"
#include "ops/sum.h"

namespace onecu {
namespace {

struct WeightOfRow {
  const int32_t* labels;
  const float* weight;
  float* result;
  int64_t classes;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const int32_t label = labels[row];
    result[row] = label < 0 ? 0.0F : (label < classes ? weight[label] : NAN);
  }
};

struct WeightedLikelihoodRow {
  const float* logp;
  const int32_t* labels;
  const float *weight, *total_weight;
  float *losses, *gradient;
  int64_t classes;
  float smoothing;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const int32_t label = labels[row];
    const float share = label < 0 || *total_weight == 0 ? 0.0F : 1 / *total_weight;
    float loss = 0;
    for (int64_t c = 0; c < classes; ++c) {
      const float target =
          smoothing / static_cast<float>(classes) + (c == label ? 1 - smoothing : 0);
      const float slope = -share * weight[c] * target;
      gradient[row * classes + c] = slope;
      if (slope != 0) loss += slope * logp[row * classes + c];
    }
    losses[row] = loss;
  }
};

struct ErrorOfRow {
  const float *prediction, *target;
  float *losses, *gradient;
  int64_t width;
  float share;
  ErrorNorm norm;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    float loss = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const float error = prediction[i] - target[i];
      const float sign = error > 0 ? 1.0F : (error < 0 ? -1.0F : 0.0F);
      gradient[i] = share * (norm == ErrorNorm::kSquared ? 2 * error : sign);
      loss += error * (norm == ErrorNorm::kSquared ? error : sign);
    }
    losses[row] = share * loss;
  }
};

struct LabelOfNumber {
  const float* numbers;
  int32_t* labels;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    labels[i] = static_cast<int32_t>(numbers[i]);
  }
};

}  // namespace

Loss weighted_nll_loss(const Tensor& logp, const IndexTensor& labels, const Tensor& weight,
                       float smoothing) {
  require_same_device("loss", logp, labels);
  require_same_device("loss", logp, weight);
  require(logp.rank() == 2 && labels.shape() == Shape{logp.size(0)} &&
              weight.shape() == Shape{logp.size(1)},
          "loss: labels ", labels.shape(), " and class weights ", weight.shape(), " do not suit ",
          logp.shape());
  const Device device = logp.device();
  const int64_t rows = logp.size(0), classes = logp.size(1);
  const Tensor of_row({rows}, device), gradient(logp.shape(), device);
  for_each(device, rows, WeightOfRow{labels.data(), weight.data(), of_row.data(), classes});
  const Tensor total_weight = sum(of_row);
  for_each(device, rows,
           WeightedLikelihoodRow{logp.data(), labels.data(), weight.data(), total_weight.data(),
                                 of_row.data(), gradient.data(), classes, smoothing});
  return {sum(of_row).unsqueeze(0), gradient};
}

Loss mean_error(const Tensor& prediction, const Tensor& target, ErrorNorm norm) {
  require_gradient_of("loss", prediction, target);
  require(prediction.elements() > 0, "loss: the batch is empty");
  const int64_t rows = prediction.size(0);
  const Tensor of_row({rows}, target.device()), gradient(target.shape(), target.device());
  for_each(target.device(), rows,
           ErrorOfRow{prediction.data(), target.data(), of_row.data(), gradient.data(),
                      target.elements() / rows, 1 / static_cast<float>(target.elements()), norm});
  return {sum(of_row).unsqueeze(0), gradient};
}

IndexTensor to_labels(const Tensor& numbers) {
  IndexTensor labels({numbers.elements()}, numbers.device());
  for_each(numbers.device(), numbers.elements(), LabelOfNumber{numbers.data(), labels.data()});
  return labels;
}

}  // namespace onecu
