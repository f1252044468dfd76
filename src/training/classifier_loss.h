#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/side_stream.h"
#include "graph/criterion.h"
#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/losses.h"

namespace onecu {

// A loss on one output of a graph. If the graph has a "feature_transform", it adds that output's
// orthogonality loss, times `regulariser`.
class RegularisedLoss : public Criterion {
 public:
  RegularisedLoss(const Graph& graph, std::string output, float regulariser)
      : output_(std::move(output)),
        regulariser_(graph.has_output("feature_transform") ? regulariser : 0) {}

  std::vector<std::string> outputs() const override {
    if (regulariser_ == 0) return {output_};
    return {output_, "feature_transform"};
  }

  LossGradients evaluate(const std::vector<Tensor>& outputs,
                         const Targets& targets) const override {
    const Loss loss = loss_of(outputs[0], targets);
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
  virtual Loss loss_of(const Tensor& output, const Targets& targets) const = 0;

  std::string output_;
  float regulariser_;
};

// The negative log-likelihood of a graph's "logp".
class ClassifierLoss : public RegularisedLoss {
 public:
  ClassifierLoss(const Graph& graph, float label_smoothing, float regulariser = 0)
      : RegularisedLoss(graph, "logp", regulariser), label_smoothing_(label_smoothing) {}

 private:
  Loss loss_of(const Tensor& logp, const Targets& targets) const override {
    return nll_loss(logp, targets.labels, label_smoothing_);
  }

  float label_smoothing_;
};

}  // namespace onecu
