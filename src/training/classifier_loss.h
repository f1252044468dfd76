#pragma once

#include <string>
#include <vector>

#include "core/side_stream.h"
#include "graph/criterion.h"
#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/losses.h"

namespace onecu {

// The negative log-likelihood of a graph's "logp". If the graph has a "feature_transform", it adds
// that output's orthogonality loss, times `regulariser`.
class ClassifierLoss : public Criterion {
 public:
  ClassifierLoss(const Graph& graph, float label_smoothing, float regulariser = 0)
      : label_smoothing_(label_smoothing),
        regulariser_(graph.has_output("feature_transform") ? regulariser : 0) {}

  std::vector<std::string> outputs() const override {
    if (regulariser_ == 0) return {"logp"};
    return {"logp", "feature_transform"};
  }

  LossGradients evaluate(const std::vector<Tensor>& outputs,
                         const Targets& targets) const override {
    const Loss loss = nll_loss(outputs[0], targets.labels, label_smoothing_);
    LossGradients result{loss.value, {loss.gradient}};
    if (regulariser_ == 0) return result;
    on_side_stream({outputs[1], loss.value}, [&] {
      const Loss penalty = orthogonality_loss(outputs[1], regulariser_);
      add_(loss.value, penalty.value);
      result.gradients.push_back(penalty.gradient);
    });
    return result;
  }

 private:
  float label_smoothing_;
  float regulariser_;
};

}  // namespace onecu
