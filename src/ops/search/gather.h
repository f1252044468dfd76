// Reading a cloud's rows by the indices that a search gave. An index outside its cloud reads as a
// row of NaN.
#pragma once

#include <string>
#include <utility>

#include "ops/search/cloud_layout.h"

namespace onecu {

// Indices as rows of the whole batch.
struct RowMap {
  // `source` is the layout of the matrices that will be read.
  RowMap(const CloudIndices& indices, const CloudLayout& source);
  // With the rows that a search has already worked out, if they are defined.
  static RowMap of_search(const CloudIndices& indices, const IndexTensor& rows,
                          const CloudLayout& source) {
    return rows.defined() ? RowMap(rows, indices.layout, source.rows()) : RowMap(indices, source);
  }

  int64_t count() const { return rows.size(1); }

  IndexTensor rows;  // [queries, count], with -1 for an index outside its cloud.
  CloudLayout queries;
  int64_t source_rows;

 private:
  RowMap(IndexTensor known, CloudLayout owners, int64_t source_count)
      : rows(std::move(known)), queries(std::move(owners)), source_rows(source_count) {}
};

// Floats hold indices up to 2^24 exactly. Any float that is no such index becomes -1.
Tensor indices_to_floats(const IndexTensor& indices);
IndexTensor floats_to_indices(const Tensor& floats);

// [queries * count, channels]. With `centres`, of [queries, channels], each row is less its centre.
Tensor gather_rows(const Tensor& x, const RowMap& map, const Tensor& centres = {});

// [queries, channels]: the sum of each query's rows, times its `weights` of [queries, count].
Tensor interpolate_rows(const Tensor& x, const RowMap& map, const Tensor& weights);

// activation(rows + addend), where the rows are those of gather_rows, or with `weights` those of
// interpolate_rows. `addend` is one row for all, or has the result's shape and is overwritten.
Tensor mapped_rows_plus(const Tensor& x, const RowMap& map, const Tensor& weights,
                        const Tensor& addend, Activation activation);

// The gradient at the x of gather_rows, or with `weights` at that of interpolate_rows. Equal inputs
// give equal bits.
Tensor scatter_rows(const Tensor& dy, const RowMap& map, const Tensor& weights = {});

Tensor interpolate_backward_weights(const Tensor& x, const RowMap& map, const Tensor& dy);

// What a neighbour at distance d weighs, in the code bases that models come from.
enum class InterpolationWeight {
  kYanx27,        // 1 / (d * d + 1e-8)
  kPointnet2Ops,  // 1 / (d + 1e-8)
  kTensorflow,    // 1 / max(d * d, 1e-10)
  kPyg            // 1 / max(d * d, 1e-16)
};

// The names are "yanx27", "pointnet2_ops", "tensorflow" and "pyg". Another throws.
InterpolationWeight interpolation_weight_named(const std::string& name);

// From [queries, count] squared distances to weights that sum to 1 for each query.
Tensor interpolation_weights(const Tensor& squared_distances, InterpolationWeight form);

}  // namespace onecu
