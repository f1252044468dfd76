#include "ops/matmul.h"

#include "ops/gemm.h"
#include "ops/sum.h"
#include "ops/transpose.h"

namespace onecu {
namespace {

int64_t batch_count(const Tensor& x) { return x.rank() == 3 ? x.size(0) : 1; }

template <class T>
MatrixView<T> as_matrices(const Tensor& x) {
  return {x.data(), x.size(-1), 1, batch_count(x) == 1 ? 0 : x.size(-2) * x.size(-1)};
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_same_device("matmul", a, b);
  const int64_t batches = batch_count(a) == 1 ? batch_count(b) : batch_count(a);
  require(a.rank() >= 2 && a.rank() <= 3 && b.rank() >= 2 && b.rank() <= 3 &&
              a.size(-1) == b.size(-2) && (batch_count(b) == 1 || batch_count(b) == batches),
          "matmul: cannot multiply ", a.shape(), " by ", b.shape());
  const Tensor c({batches, a.size(-2), b.size(-1)}, a.device());
  gemm(a.device(),
       {batches, a.size(-2), b.size(-1), a.size(-1), as_matrices<const float>(a),
        as_matrices<const float>(b), as_matrices<float>(c), nullptr, Activation::kNone});
  return a.rank() == 2 && b.rank() == 2 ? c.squeeze(0) : c;
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  require(a.rank() == 3 && b.rank() == 3 && a.size(0) == b.size(0), "bmm: ", a.shape(), " and ",
          b.shape(), " are not two batches of the same size");
  return matmul(a, b);
}

OperandGradients matmul_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(matmul(dy, transpose(b)), a.shape()), sum_to(matmul(transpose(a), dy), b.shape())};
}

}  // namespace onecu
