#include "ops/training/joined_input.h"

#include <algorithm>
#include <utility>

#include "core/newest_arch.h"
#include "core/side_stream.h"
#include "ops/gemm.h"

namespace onecu {
namespace {

void multiply_views(int64_t m, int64_t n, int64_t k, const MatrixView<const float>& a,
                    const MatrixView<const float>& b, const MatrixView<float>& result) {
  gemm(Device::kCuda, {1, m, n, k, a, b, result, nullptr, Activation::kNone}, SumOrder::kFastest);
}

void require_part(const InputPart& part, const CloudLayout& layout) {
  const Tensor& values = part.values;
  require(values.device() == Device::kCuda && values.rank() == 2,
          "layer chain: takes matrices on the GPU");
  const int64_t own_rows = part.map         ? part.map->source_rows
                           : part.per_cloud ? layout.clouds()
                                            : layout.rows();
  require(values.size(0) == own_rows, "layer chain: ", values.shape(), " is not a matrix of ",
          own_rows, " rows");
  if (!part.map) return;
  const IndexTensor& rows = part.map->rows;
  require((part.weights.defined() ? rows.size(0) : rows.elements()) == layout.rows(),
          "layer chain: indices ", rows.shape(), " do not give ", layout.rows(), " rows");
}

}  // namespace

cuda::layer_chain::Readers JoinedInput::Part::readers() const {
  if (!reader_lists.defined()) return {};
  const auto sources = static_cast<int>(map->source_rows);
  int32_t* const counts = reader_lists.data();
  return {counts, counts + sources + 1, counts + 2 * sources + 1, sources,
          static_cast<int>(map->queries.clouds())};
}

JoinedInput::JoinedInput(std::vector<InputPart> parts, const CloudLayout& layout,
                         const Tensor& weight)
    : parts_(parts.size()), weight_(weight), rows_(static_cast<int>(layout.rows())) {
  require(parts.size() <= cuda::layer_chain::kMostParts, "layer chain: too many parts");
  int64_t channels = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    require_part(parts[i], layout);
    static_cast<InputPart&>(parts_[i]) = std::move(parts[i]);
    parts_[i].weight_column = channels;
    channels += parts_[i].values.size(1);
  }
  require(channels == weight.size(1), "layer chain: input has ", channels,
          " channels, weight expects ", weight.size(1));
  lay_out_columns();
  x_ = HalfTable(rows_, width_);
  centres_ = Scratch<cuda::layer_chain::ActivationMap>(x_.stride);

  cuda::layer_chain::InputPacking packing{
      {}, layout.on("layer chain", Device::kCuda), rows_, x_.rows(), centres_.data()};
  for (size_t i = 0; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    packing.parts[i] = part.columns;
    if (part.per_cloud) {
      const int64_t out = weight.size(0), clouds = layout.clouds(), width = part.values.size(1);
      part.product = Tensor({out, clouds}, Device::kCuda);
      part.product_gradient = Tensor({out, clouds}, Device::kCuda);
      multiply_views(out, clouds, width, {weight.data() + part.weight_column, channels, 1, 0},
                     {part.values.data(), 1, width, 0}, {part.product.data(), clouds, 1, 0});
    } else if (part.map && part.needs_gradient) {
      const IndexTensor& rows = part.map->rows;
      part.reader_lists =
          IndexTensor({2 * part.map->source_rows + 1 + rows.elements()}, Device::kCuda);
      on_side_stream({}, [&] {
        ONECU_SM80_ONLY(
            cuda::layer_chain::list_readers(rows.data(), rows.elements(), part.readers()));
      });
    }
  }
  ONECU_SM80_ONLY(cuda::layer_chain::pack_input(packing));
}

void JoinedInput::lay_out_columns() {
  for (const bool with_gradient : {true, false}) {
    for (Part& part : parts_) {
      if ((part.needs_gradient && !part.per_cloud) != with_gradient) continue;
      part.columns = {part.per_cloud ? nullptr : part.values.data(),
                      part.map ? part.map->rows.data() : nullptr,
                      part.weights.data(),
                      part.centres.data(),
                      part.map ? static_cast<int>(part.map->count()) : 1,
                      width_,
                      static_cast<int>(part.values.size(part.per_cloud ? 0 : 1))};
      width_ += static_cast<int>(round_up(part.columns.width, 8));
    }
    if (with_gradient) gradient_width_ = width_;
  }
}

bool JoinedInput::has_per_cloud_part() const {
  return std::any_of(parts_.begin(), parts_.end(), [](const Part& part) { return part.per_cloud; });
}

cuda::layer_chain::WeightColumns JoinedInput::columns_of(const Tensor& matrix,
                                                         Tensor Part::*per_cloud) const {
  cuda::layer_chain::WeightColumns columns{{}, static_cast<int>(matrix.size(0))};
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    const Tensor& own = part.per_cloud ? part.*per_cloud : matrix;
    columns.parts[i] = {own.data() + (part.per_cloud ? 0 : part.weight_column),
                        static_cast<int>(own.size(1)), part.columns.first, part.columns.width};
  }
  return columns;
}

cuda::layer_chain::WeightColumns JoinedInput::weight_columns() const {
  return columns_of(weight_, &Part::product);
}

cuda::layer_chain::WeightColumns JoinedInput::gradient_columns(
    const Tensor& weight_gradient) const {
  return columns_of(weight_gradient, &Part::product_gradient);
}

Tensor JoinedInput::per_cloud_gradient(const Part& part, const Tensor& weight_gradient) const {
  const int64_t out = weight_.size(0), in = weight_.size(1);
  const int64_t clouds = part.values.size(0), width = part.values.size(1);
  const float* const sums = part.product_gradient.data();
  on_side_stream({part.values, part.product_gradient}, [&] {
    multiply_views(out, width, clouds, {sums, clouds, 1, 0}, {part.values.data(), width, 1, 0},
                   {weight_gradient.data() + part.weight_column, in, 1, 0});
  });
  if (!part.needs_gradient) return {};
  Tensor gradient(part.values.shape(), Device::kCuda);
  multiply_views(clouds, width, out, {sums, 1, clouds, 0},
                 {weight_.data() + part.weight_column, in, 1, 0}, {gradient.data(), width, 1, 0});
  return gradient;
}

std::vector<Tensor> JoinedInput::gradients(const HalfTable& dx, const Tensor& scale,
                                           const Tensor& weight_gradient) const {
  std::vector<Tensor> result(parts_.size());
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    if (part.per_cloud) {
      result[i] = per_cloud_gradient(part, weight_gradient);
    } else if (part.needs_gradient) {
      require(dx.stride >= gradient_width_ && scale.defined(), "layer chain: no input gradient");
      result[i] = Tensor(part.values.shape(), Device::kCuda);
      ONECU_SM80_ONLY(cuda::layer_chain::unpack_gradient(dx.rows(), scale.data(), part.columns,
                                                         rows_, part.readers(), result[i].data()));
    }
  }
  return result;
}

}  // namespace onecu
