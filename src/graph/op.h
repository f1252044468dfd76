// An op is a kind of node. It checks shapes once, owns its parameters, and is its own kernel: its
// plain fp32 forward defines what every fused kernel must compute.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/kernel.h"
#include "layers/parameter_set.h"

namespace onecu {

// What a value's rows stand for: `each` consecutive rows for every point, or for every sample. A
// sample is a member of the batch: a cloud, a picture or a row of a table. Most values have one row
// for each. A cloud's 512 centres are {kSamples, 512}, and their 32 neighbours {kSamples, 512 *
// 32}.
struct RowSpace {
  enum Unit { kPoints, kSamples };

  // NOLINTNEXTLINE(google-explicit-constructor): RowSpace::kPoints is a row for each point.
  constexpr RowSpace(Unit of = kPoints, int64_t rows_of_each = 1) : unit(of), each(rows_of_each) {}

  // How many rows a batch has.
  int64_t count(int64_t points, int64_t samples) const {
    return each * (unit == kPoints ? points : samples);
  }
  int64_t count(const Call& call) const { return count(call.clouds.rows(), call.samples); }

  friend bool operator==(RowSpace a, RowSpace b) { return a.unit == b.unit && a.each == b.each; }
  friend bool operator!=(RowSpace a, RowSpace b) { return !(a == b); }

  Unit unit;
  int64_t each;
};

struct ValueType {
  RowSpace rows;
  Shape row;  // Such as [channels], [k, k] or [channels, height, width].

  int64_t width() const { return row.elements(); }
  // Whether it has exactly one row for each. A value may be neither.
  bool per_point() const { return rows == RowSpace::kPoints; }
  bool per_sample() const { return rows == RowSpace::kSamples; }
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
  // True of an op that searches a cloud, or reads its points by number. An executor never cuts the
  // clouds of such a graph into pieces, and calls this op's forward whatever rows it gives.
  virtual bool needs_whole_clouds() const { return false; }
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
