#include "training/objective.h"

#include <algorithm>

#include "core/scalar.h"
#include "ops/training/weighted_losses.h"
#include "training/classifier_loss.h"

namespace onecu {
namespace {

class WeightedClassifierLoss : public RegularisedLoss {
 public:
  WeightedClassifierLoss(const Graph& graph, std::vector<float> weights, const Recipe& recipe)
      : RegularisedLoss(graph, "logp", recipe.regulariser),
        per_sample_(graph[graph.output("logp")].type.per_sample()),
        label_smoothing_(recipe.label_smoothing) {
    const int64_t classes = graph.output_width("logp");
    if (weights.empty()) weights.assign(classes, 1);
    require(static_cast<int64_t>(weights.size()) == classes, "there are ", weights.size(),
            " class weights for ", classes, " classes");
    const auto is_usable = [](float weight) { return is_finite(weight) && weight >= 0; };
    require(std::all_of(weights.begin(), weights.end(), is_usable) &&
                *std::max_element(weights.begin(), weights.end()) > 0,
            "class weights must be finite, not negative, and not all zero");
    weights_ = Tensor::from_vector(weights, {classes}, graph.device());
  }

  bool classifies_samples() const override { return per_sample_; }

 private:
  Loss loss_of(const Tensor& logp, const Targets& targets) const override {
    return weighted_nll_loss(logp, targets.labels, weights_, label_smoothing_);
  }

  bool per_sample_;
  float label_smoothing_;
  Tensor weights_;
};

class RegressionLoss : public RegularisedLoss {
 public:
  RegressionLoss(const Graph& graph, ErrorNorm norm, float regulariser)
      : RegularisedLoss(graph, "prediction", regulariser), norm_(norm) {}

  bool classifies_samples() const override { return false; }

 private:
  Loss loss_of(const Tensor& prediction, const Targets& targets) const override {
    return mean_error(prediction, targets.values.plain().reshape(prediction.shape()), norm_);
  }

  ErrorNorm norm_;
};

}  // namespace

std::shared_ptr<const Criterion> criterion_for(const Graph& graph, const Objective& objective,
                                               const Recipe& recipe) {
  if (objective.loss != LossKind::kCrossEntropy) {
    require(objective.class_weights.empty(), "class weights do not go with float targets");
    const bool squares = objective.loss == LossKind::kMeanSquaredError;
    return std::make_shared<RegressionLoss>(
        graph, squares ? ErrorNorm::kSquared : ErrorNorm::kAbsolute, recipe.regulariser);
  }
  if (objective.class_weights.empty() && graph[graph.output("logp")].type.per_sample()) {
    return std::make_shared<ClassifierLoss>(graph, recipe.label_smoothing, recipe.regulariser);
  }
  return std::make_shared<WeightedClassifierLoss>(graph, objective.class_weights, recipe);
}

}  // namespace onecu
