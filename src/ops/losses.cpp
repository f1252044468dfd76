#include "ops/losses.h"

#include "backends/reduce.h"
#include "ops/gemm.h"
#include "ops/softmax.h"
#include "ops/sum.h"

namespace onecu {
namespace {

// Sums a Term's loss over all elements, and has it write each one's gradient on the way.
template <class Term>
struct TotalLoss : Summing<1> {
  TotalLoss(int64_t elements, Term each, float* result)
      : Summing<1>{elements}, term(each), total(result) {}

  Term term;
  float* total;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t i, int64_t /*column*/) const {
    return {{term(i)}};
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t /*column*/, State state) const {
    *total = static_cast<float>(state.sums[0]);
  }
};

template <class Term>
Loss total_loss(const Tensor& gradient, Term term) {
  require(gradient.elements() > 0, "loss: the batch is empty");
  const Tensor value({1}, gradient.device());
  reduce(value.device(), 1, 1, TotalLoss<Term>(gradient.elements(), term, value.data()),
         gradient.elements());
  return {value, gradient};
}

enum class GradientAt { kLogp, kScores };

struct LikelihoodTerm {
  const float* logp;
  const int32_t* labels;
  float* gradient;
  int64_t classes;
  float smoothing, share;
  GradientAt place;

  ONECU_HOST_DEVICE float operator()(int64_t i) const {
    const int32_t label = labels[i / classes];
    const float target =
        smoothing / static_cast<float>(classes) + (label == i % classes ? 1 - smoothing : 0);
    gradient[i] = share * ((place == GradientAt::kScores ? expf(logp[i]) : 0) - target);
    if (label < 0 || label >= classes) return NAN;
    return target == 0 ? 0 : -share * target * logp[i];
  }
};

Loss likelihood_loss(const Tensor& logp, const IndexTensor& labels, float smoothing,
                     GradientAt place) {
  require_same_device("loss", logp, labels);
  require(logp.rank() == 2 && labels.shape() == Shape{logp.size(0)}, "loss: labels ",
          labels.shape(), " are not one for each row of ", logp.shape());
  require(smoothing >= 0 && smoothing <= 1, "loss: label smoothing must lie between 0 and 1");
  const Tensor gradient(logp.shape(), logp.device());
  return total_loss(
      gradient, LikelihoodTerm{logp.data(), labels.data(), gradient.data(), logp.size(1), smoothing,
                               1 / static_cast<float>(logp.size(0)), place});
}

struct SquaredErrorTerm {
  const float *prediction, *target;
  float* gradient;
  float share;

  ONECU_HOST_DEVICE float operator()(int64_t i) const {
    const float error = prediction[i] - target[i];
    gradient[i] = 2 * share * error;
    return share * error * error;
  }
};

// Turns each T T' into the D for which D T is the gradient: 2 share (T T' - I) / |T T' - I|.
struct DistanceFromIdentity : Summing<1> {
  DistanceFromIdentity(const Tensor& products, const Tensor& weighted_norms, float each_share)
      : Summing<1>{products.size(1) * products.size(1)},
        matrices(products.data()),
        norms(weighted_norms.data()),
        diagonal_step(static_cast<int>(products.size(1)) + 1),
        share(each_share) {}

  float *matrices, *norms;
  int diagonal_step;
  float share;

  ONECU_HOST_DEVICE float difference(int64_t cloud, int64_t i) const {
    return matrices[cloud * rows + i] - (static_cast<int>(i) % diagonal_step == 0 ? 1.0F : 0.0F);
  }
  ONECU_HOST_DEVICE State load(int64_t cloud, int64_t i, int64_t /*column*/) const {
    return {{difference(cloud, i) * difference(cloud, i)}};
  }
  ONECU_HOST_DEVICE State store(int64_t cloud, int64_t /*column*/, State squares) const {
    const float norm = sqrtf(static_cast<float>(squares.sums[0]));
    norms[cloud] = share * norm;
    return {{norm == 0 ? 0 : 2 * share / norm}};
  }
  ONECU_HOST_DEVICE void apply(int64_t cloud, int64_t i, int64_t /*column*/, State factor) const {
    matrices[cloud * rows + i] = difference(cloud, i) * static_cast<float>(factor.sums[0]);
  }
};

}  // namespace

Loss nll_loss(const Tensor& logp, const IndexTensor& labels, float smoothing) {
  return likelihood_loss(logp, labels, smoothing, GradientAt::kLogp);
}

Loss cross_entropy(const Tensor& scores, const IndexTensor& labels, float smoothing) {
  return likelihood_loss(softmax(scores, SoftmaxOutput::kLog), labels, smoothing,
                         GradientAt::kScores);
}

Loss squared_error(const Tensor& prediction, const Tensor& target) {
  require_same_device("loss", prediction, target);
  require(prediction.shape() == target.shape(), "loss: prediction ", prediction.shape(),
          " and target ", target.shape(), " differ in shape");
  const Tensor gradient(prediction.shape(), prediction.device());
  return total_loss(gradient, SquaredErrorTerm{prediction.data(), target.data(), gradient.data(),
                                               1 / static_cast<float>(prediction.elements())});
}

Loss orthogonality_loss(const Tensor& transforms, float weight) {
  require(
      transforms.rank() == 3 && transforms.size(0) > 0 && transforms.size(1) == transforms.size(2),
      "loss: transforms ", transforms.shape(), " are not [clouds, k, k]");
  const Device device = transforms.device();
  const int64_t clouds = transforms.size(0);
  const int64_t k = transforms.size(1);
  const MatrixView<const float> matrices{transforms.data(), k, 1, k * k};
  const Tensor products(transforms.shape(), device);
  const Tensor norms({1, clouds}, device);
  const Tensor gradient(transforms.shape(), device);
  gemm(device, {clouds,
                k,
                k,
                k,
                matrices,
                {transforms.data(), 1, k, k * k},
                {products.data(), k, 1, k * k},
                nullptr,
                Activation::kNone});
  reduce_and_apply(device, clouds, 1,
                   DistanceFromIdentity(products, norms, weight / static_cast<float>(clouds)));
  gemm(device, {clouds,
                k,
                k,
                k,
                {products.data(), k, 1, k * k},
                matrices,
                {gradient.data(), k, 1, k * k},
                nullptr,
                Activation::kNone});
  return {sum(norms, 1), gradient};
}

}  // namespace onecu
