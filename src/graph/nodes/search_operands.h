// How the nodes that search and gather see their operands.
#pragma once

#include <utility>

#include "graph/graph.h"
#include "ops/search/gather.h"

namespace onecu {

// The most rows that a value may have for one cloud, or for one point.
constexpr int64_t kMaxRowsOfEach = int64_t{1} << 26;

inline RowSpace times(const char* op, RowSpace rows, int64_t factor) {
  require(factor >= 1 && factor <= kMaxRowsOfEach / rows.each, op, ": ", rows.each, " x ", factor,
          " rows are not from 1 to ", kMaxRowsOfEach);
  return {rows.unit, rows.each * factor};
}

inline CloudLayout layout_of(const Call& call, RowSpace rows) {
  return rows.unit == RowSpace::kPoints ? CloudLayout(call.clouds, rows.each)
                                        : CloudLayout(call.samples, rows.each);
}

// A search's result. Any other node sees the indices as floats.
struct PackedIndices : PackedValue {
  PackedIndices(CloudIndices found, const IndexTensor& rows, const Call& call,
                RowSpace searched_rows)
      : indices(std::move(found)),
        searched(searched_rows),
        map(RowMap::of_search(indices, rows, layout_of(call, searched))) {}

  Tensor unpack() const override { return indices_to_floats(indices.values); }

  CloudIndices indices;
  RowSpace searched;
  RowMap map;  // Into the rows that were searched.
};

inline IndexTensor indices_of(const Call& call, size_t input) {
  const auto* packed = call.operand(input).packed<PackedIndices>();
  return packed != nullptr ? packed->indices.values : floats_to_indices(call[input]);
}

// The rows of a value's indices, and those of the values that they point into.
struct IndexRows {
  RowMap map_of(const Call& call, size_t input) const {
    const auto* packed = call.operand(input).packed<PackedIndices>();
    if (packed != nullptr && packed->searched == source) return packed->map;
    return {{indices_of(call, input), layout_of(call, queries)}, layout_of(call, source)};
  }

  RowSpace queries, source;
};

// An op that reads a cloud's rows by their numbers.
class WholeCloudOp : public Op {
 public:
  bool needs_whole_clouds() const override { return true; }
};

// One through which no gradient flows.
class ConstantInTrainingOp : public WholeCloudOp {
 public:
  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [](const Operand& /*dy*/) { return Gradients(); }};
  }
};

}  // namespace onecu
