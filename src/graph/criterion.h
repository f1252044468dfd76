// A loss over a graph's outputs.
#pragma once

#include <string>
#include <vector>

#include "graph/operand.h"

namespace onecu {

// What a batch's outputs should be, on the graph's device. A criterion reads one of the two.
struct Targets {
  IndexTensor labels;  // A class for each row.
  Operand values;
};

struct LossGradients {
  Tensor loss;  // [1]
  // At each of the criterion's outputs. The loss, and all
  // gradients but the first, may be the work of on_side_stream.
  std::vector<Tensor> gradients;
};

class Criterion {
 public:
  virtual ~Criterion() = default;

  // The names of the outputs that it reads. The first is the prediction.
  virtual std::vector<std::string> outputs() const = 0;
  virtual LossGradients evaluate(const std::vector<Tensor>& outputs,
                                 const Targets& targets) const = 0;
  // Whether the loss is a mean over the batch, rather than a sum. Ranks combine it accordingly.
  virtual bool is_mean() const { return true; }
  // If not, evaluate leaves the loss undefined, and gives only its gradients.
  virtual bool gives_loss() const { return true; }
  // Whether the targets are a class for each sample, so that a trainer can count the right answers.
  virtual bool classifies_samples() const { return gives_loss(); }
};

}  // namespace onecu
