#include "runtime/regressor.h"

#include <algorithm>

#include "core/scalar.h"
#include "graph/rules/fold_dense.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/sum.h"
#include "ops/unary.h"

namespace onecu {
namespace {

constexpr int64_t kRegressorRowsAtOnce = 4096;

}  // namespace

Regressor::Regressor(const Graph& graph)
    : executor_(
          Plan(graph, {"y"}, Mode::kInference, Target::of(graph.device()), {fold_dense_rule})),
      outputs_(graph.output_width("y")) {}

Tensor Regressor::predict_on_host(const Tensor& x, Ranks& ranks) const {
  // Adding -0 changes no bit of any number.
  Tensor y = full({x.size(0), outputs_}, -0.0F, Device::kCpu);
  ranks.require_same(concat(y.shape()), "row counts");
  const Ranks::Share share = ranks.share_of(x.size(0));
  for (int64_t done = 0; done < share.count; done += kRegressorRowsAtOnce) {
    const int64_t first = share.first + done,
                  count = std::min(kRegressorRowsAtOnce, share.count - done);
    y.slice(first, count).copy_from(predict(x.slice(first, count).to(device())));
  }
  ranks.sum(y);
  return y;
}

double Regressor::squared_error(const Tensor& x, const Tensor& targets, Ranks& ranks) const {
  require(targets.shape() == Shape{x.size(0), outputs_}, "targets ", targets.shape(),
          " do not suit ", x.size(0), " rows of ", outputs_, " outputs");
  const Ranks::Share share = ranks.share_of(x.size(0));
  const Tensor parts({ceil_div(share.count, kRegressorRowsAtOnce)}, device());
  for (int64_t done = 0; done < share.count; done += kRegressorRowsAtOnce) {
    const int64_t first = share.first + done,
                  count = std::min(kRegressorRowsAtOnce, share.count - done);
    const Tensor errors = predict(x.slice(first, count));
    sub_(errors, targets.slice(first, count));
    square_(errors);
    parts.slice(done / kRegressorRowsAtOnce, 1).copy_from_async(sum(sum(errors, 0)).flatten());
  }
  double total = 0;
  for (const float part : parts.to_vector()) total += part;
  return ranks.sum(total);
}

}  // namespace onecu
