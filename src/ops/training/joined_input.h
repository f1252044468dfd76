// The input of a layer chain: several parts side by side, each of which may be gathered,
// interpolated or the same for a whole cloud. Only their concatenation is stored, in fp16.
#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/layer_chain/chain_input.h"
#include "ops/search/gather.h"
#include "ops/training/half_table.h"

namespace onecu {

struct InputPart {
  Tensor values;
  // With a map, its rows are those of gather_rows, or with `weights` those of interpolate_rows.
  std::shared_ptr<const RowMap> map;
  Tensor weights, centres;
  // `values` has a row for each cloud. Its product with the first layer's weight is then taken once
  // for each cloud, and becomes the weight of a column that marks that cloud's rows.
  bool per_cloud = false;
  bool needs_gradient = false;
};

class JoinedInput {
 public:
  // Whether marking the clouds takes fewer columns than their values would.
  static bool gains_per_cloud(const Tensor& values) { return values.size(0) < values.size(1); }

  // `weight` is the first layer's. Before gradients() is called, the side stream must be joined.
  JoinedInput(std::vector<InputPart> parts, const CloudLayout& layout, const Tensor& weight);

  int rows() const { return rows_; }
  const HalfTable& table() const { return x_; }
  const Scratch<cuda::layer_chain::ActivationMap>& centres() const { return centres_; }
  // The parts that need a gradient come first, and take this many columns.
  int gradient_width() const { return gradient_width_; }
  bool has_per_cloud_part() const;

  // What the stored columns are multiplied by.
  cuda::layer_chain::WeightColumns weight_columns() const;
  // Where the gradient of that belongs.
  cuda::layer_chain::WeightColumns gradient_columns(const Tensor& weight_gradient) const;

  // One for each part that needs it. `dx` is stored times *scale. With a per-cloud part,
  // gradient_columns() must have been written, and this completes `weight_gradient`.
  std::vector<Tensor> gradients(const HalfTable& dx, const Tensor& scale,
                                const Tensor& weight_gradient) const;

 private:
  struct Part : InputPart {
    int64_t weight_column;
    cuda::layer_chain::InputColumns columns;
    Tensor product, product_gradient;  // [out, clouds], of a per-cloud part.
    IndexTensor reader_lists;

    cuda::layer_chain::Readers readers() const;
  };

  void lay_out_columns();
  cuda::layer_chain::WeightColumns columns_of(const Tensor& matrix, Tensor Part::*per_cloud) const;
  Tensor per_cloud_gradient(const Part& part, const Tensor& weight_gradient) const;

  std::vector<Part> parts_;
  Tensor weight_;
  int rows_, width_ = 0, gradient_width_ = 0;
  HalfTable x_;
  Scratch<cuda::layer_chain::ActivationMap> centres_;
};

}  // namespace onecu
