#include "ops/training/point_linear.h"

#include <utility>

#include "backends/cuda/point_mlp/training/layer_forward_wgmma.h"
#include "backends/cuda/point_mlp/training/point_linear_wmma.h"
#include "backends/for_each.h"
#include "core/newest_arch.h"
#include "ops/gemm.h"
#include "ops/points/transform_backward.h"
#include "ops/training/point_moments.h"

namespace onecu {
namespace {

struct Extras {
  const float* bias;
  Activation activation;
  const PointMatrix* addend;
  const PointMatrix* gate;
};

int64_t outputs_of(const PointTerm& term) {
  return term.weight.size(term.order == WeightOrder::kOutByIn ? -2 : -1);
}

// Checks the term, and gives its weight as at(cloud, out, in).
MatrixView<const float> weight_of(const PointTerm& term, const PointMatrix& result) {
  const int64_t in = term.x->width;
  const int64_t out = result.width;
  const bool per_cloud = term.weight.rank() == 3;
  require(outputs_of(term) == out && term.x->rows() == result.rows() &&
              term.weight.elements() == (per_cloud ? result.batch.count() : 1) * in * out,
          "point_linear: weight ", term.weight.shape(), " does not take ", in, " channels to ",
          out);
  const bool out_first = term.order == WeightOrder::kOutByIn;
  return {term.weight.data(), out_first ? in : 1, out_first ? 1 : out, per_cloud ? in * out : 0};
}

void multiply_exactly(const PointTerm& term, const PointMatrix& result, const Tensor& product) {
  const MatrixView<const float> weight = weight_of(term, result);
  const Tensor x = term.centre.defined() ? centred(term.x->exact, term.centre) : term.x->exact;
  const Clouds& batch = result.batch;
  const int64_t in = x.size(1), out = result.width;
  const auto multiply = [&](int64_t cloud, int64_t runs, int64_t rows) {
    const int64_t first = batch.begin(cloud);
    gemm(x.device(),
         {runs,
          rows,
          out,
          in,
          {x.data() + first * in, in, 1, rows * in},
          {&weight.at(cloud, 0, 0), weight.column_stride, weight.row_stride, weight.batch_stride},
          {product.data() + first * out, out, 1, rows * out},
          nullptr,
          Activation::kNone});
  };
  if (weight.batch_stride == 0) return multiply(0, 1, batch.rows());
  for_each_run_of_one_size(batch, multiply);
}

struct FinishPointElement {
  float* y;
  const float *second_term, *bias, *addend, *gate;
  int64_t width;
  Activation activation;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    const int64_t i = row * width + column;
    float value = y[i];
    if (second_term != nullptr) value += second_term[i];
    if (bias != nullptr) value += bias[column];
    if (addend != nullptr) value += addend[i];
    y[i] = gate != nullptr && gate[i] <= 0 ? 0.0F : activate(activation, value);
  }
};

void run_exactly(std::initializer_list<PointTerm> terms, const Extras& extras,
                 const PointMatrix& result) {
  multiply_exactly(*terms.begin(), result, result.exact);
  Tensor second;
  if (terms.size() == 2) {
    second = Tensor(result.exact.shape(), result.device());
    multiply_exactly(terms.begin()[1], result, second);
  }
  if (terms.size() == 1 && extras.bias == nullptr && extras.activation == Activation::kNone &&
      extras.addend == nullptr && extras.gate == nullptr)
    return;
  const auto data = [](const PointMatrix* x) { return x != nullptr ? x->exact.data() : nullptr; };
  for_each_cell(
      result.device(), result.rows(), result.width,
      FinishPointElement{result.exact.data(), second.data(), extras.bias, data(extras.addend),
                         data(extras.gate), result.width, extras.activation});
}

void run_in_half(std::initializer_list<PointTerm> terms, const Extras& extras,
                 PointMatrix& result) {
  cuda::PointLinearArgs args{};
  args.segments = result.batch.segments();
  for (const PointTerm& term : terms) {
    args.terms[args.term_count++] = {term.x->half_rows(), weight_of(term, result),
                                     term.centre.data()};
  }
  args.bias = extras.bias;
  args.activation = extras.activation;
  args.result = result.half_rows();
  if (extras.gate != nullptr) args.gate = extras.gate->half_rows();
  if (extras.addend != nullptr) {
    args.addend = extras.addend->half_rows();
    result.scale = Tensor({1}, result.device());
    args.merged_scale = result.scale.data();
  }
  ONECU_CUDA_ONLY(cuda::point_linear_wmma(args));
}

PointMatrix run_terms(std::initializer_list<PointTerm> terms, const Extras& extras,
                      PointMatrix result) {
  require(terms.size() == 1 || terms.size() == 2, "point_linear: takes one or two terms");
  if (result.is_half()) {
    run_in_half(terms, extras, result);
  } else {
    run_exactly(terms, extras, result);
  }
  return result;
}

// The term's weight is [out, in], or a transform [clouds, in, out].
PointMatrix run_forward(const PointTerm& term, const Tensor& bias, Activation activation,
                        PointMatrix result) {
#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 90
  const PointMatrix& x = *term.x;
  const bool is_transform = weight_of(term, result).batch_stride != 0;
  if (x.is_half() && !x.scale.defined() && is_transform == (term.order == WeightOrder::kInByOut) &&
      cuda::wgmma_takes_layer(x.half_rows().stride, result.half_rows().stride, is_transform)) {
    const int64_t width = result.width;
    result.moments = {Tensor({width}, x.device()), Tensor({width, width}, x.device())};
    result.written_from_the_end = !x.written_from_the_end;
    cuda::layer_forward_wgmma({x.batch.segments(), x.half_rows(), result.half_rows(),
                               term.weight.data(), is_transform, term.centre.data(), bias.data(),
                               activation, result.moments.mean.data(),
                               result.moments.covariance.data()});
    return result;
  }
#endif
  return run_terms({term}, {bias.data(), activation, nullptr, nullptr}, std::move(result));
}

}  // namespace

PointMatrix point_linear(const PointTerm& term, const Tensor& bias, Activation activation) {
  PointMatrix result = term.x->alike(outputs_of(term));
  result.after_relu = activation == Activation::kRelu;
  return run_forward(term, bias, activation, result);
}

PointMatrix point_transform(const PointMatrix& x, const Tensor& transforms) {
  PointMatrix result = x.alike(x.width);
  result.split = x.split;
  return run_forward({&x, transforms, WeightOrder::kInByOut, {}}, {}, Activation::kNone, result);
}

PointMatrix point_gradient(const PointMatrix& input, std::initializer_list<PointTerm> terms,
                           const Tensor& bias, const PointMatrix* addend, const Tensor& scale) {
  PointMatrix result = input.alike(input.width);
  result.scale = scale;
  return run_terms(
      terms, {bias.data(), Activation::kNone, addend, input.after_relu ? &input : nullptr}, result);
}

}  // namespace onecu
