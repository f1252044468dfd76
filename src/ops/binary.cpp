#include "ops/binary.h"

#include "ops/fill.h"
#include "ops/sum.h"
#include "ops/zip.h"

namespace onecu {
namespace {

struct WeightedSum {
  float a_weight, b_weight;
  ONECU_HOST_DEVICE float operator()(float a, float b) const { return a_weight * a + b_weight * b; }
};

struct Product {
  ONECU_HOST_DEVICE float operator()(float a, float b) const { return a * b; }
};

struct Quotient {
  ONECU_HOST_DEVICE float operator()(float a, float b) const { return a / b; }
};

struct FillWhere {
  float value;
  ONECU_HOST_DEVICE float operator()(float x, float where) const { return where != 0 ? value : x; }
};

struct KeepWhere {
  ONECU_HOST_DEVICE float operator()(float x, float keep) const { return keep != 0 ? x : 0.0F; }
};

template <class Function>
void zip_in_place(const char* op, const Tensor& a, const Tensor& b, Function function) {
  require(broadcast_shape(op, a, b) == a.shape(), op, ": ", b.shape(), " does not fit into ",
          a.shape());
  zip_into(a, a, b, function);
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) { return zipped("add", a, b, WeightedSum{1, 1}); }
Tensor sub(const Tensor& a, const Tensor& b) { return zipped("sub", a, b, WeightedSum{1, -1}); }
Tensor mul(const Tensor& a, const Tensor& b) { return zipped("mul", a, b, Product{}); }
Tensor div(const Tensor& a, const Tensor& b) { return zipped("div", a, b, Quotient{}); }
Tensor mask(const Tensor& x, const Tensor& keep) { return zipped("mask", x, keep, KeepWhere{}); }

OperandGradients add_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(dy, a.shape()), sum_to(dy, b.shape())};
}

OperandGradients sub_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(dy, a.shape()), broadcast_to(sum_to(dy, b.shape()), b.shape(), -1)};
}

OperandGradients mul_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(mul(dy, b), a.shape()), sum_to(mul(dy, a), b.shape())};
}

OperandGradients div_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  const Tensor share = div(dy, b);
  return {sum_to(share, a.shape()),
          broadcast_to(sum_to(mul(share, div(a, b)), b.shape()), b.shape(), -1)};
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, float factor) {
  Tensor result = zeros(shape, x.device());
  add_(result, x, 1, factor);
  return result;
}

void add_(const Tensor& a, const Tensor& b, float a_weight, float b_weight) {
  zip_in_place("add_", a, b, WeightedSum{a_weight, b_weight});
}

void mask_fill_(const Tensor& x, const Tensor& where, float value) {
  zip_in_place("mask_fill_", x, where, FillWhere{value});
}

}  // namespace onecu
