// An op is a kind of node. It checks shapes once, owns its parameters, and is its own kernel: its
// plain fp32 forward defines what every fused kernel must compute.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/kernel.h"
#include "layers/parameter_set.h"

namespace onecu {

// What a value has one row for. A sample is a member of the batch: a cloud, a picture or a row of a
// table.
enum class RowSpace { kPoints, kSamples };

struct ValueType {
  RowSpace rows;
  Shape row;  // Such as [channels], [k, k] or [channels, height, width].

  int64_t width() const { return row.elements(); }
  bool per_point() const { return rows == RowSpace::kPoints; }
  // Of a tensor that holds `count` rows.
  Shape shape(int64_t count) const { return row.inserted(0, count); }
};

class Op : public Kernel {
 public:
  // As a plan prints it, such as "linear".
  virtual const char* kind() const = 0;

  // Throws if the inputs do not suit. The default is that of an element-wise op.
  virtual ValueType output_type(const std::vector<ValueType>& inputs) const { return inputs[0]; }

  // Under the node's `name`.
  virtual void list_parameters(ParameterList& /*list*/, const std::string& /*name*/) {}

  // For each row of the output.
  virtual int64_t multiply_adds() const { return 0; }
  // True of dropout. An inference plan leaves such a node out, and no dump holds its output.
  virtual bool is_identity_in_inference() const { return false; }
  // True of BatchNorm; see TrainingCall::bias_is_cancelled.
  virtual bool subtracts_batch_mean() const { return false; }
};

// Throws, in the name of `op`, unless each row of `x` is a vector.
inline void require_vector_rows(const char* op, const ValueType& x) {
  require(x.row.rank() == 1, op, ": takes rows of channels, not of shape ", x.row);
}

// The result of an op that pools each cloud's points.
inline ValueType pooled_type(const char* op, const ValueType& x) {
  require(x.per_point(), op, ": takes a value for each point");
  return {RowSpace::kSamples, x.row};
}

}  // namespace onecu
