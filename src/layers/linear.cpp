#include "layers/linear.h"

#include <algorithm>

namespace onecu {

Linear::Linear(const Weights& weights, const std::string& name, Device device, int64_t in,
               int64_t out) {
  const StoredTensor stored = weights.read(name + ".weight");
  const auto count = static_cast<int64_t>(stored.values.size());
  if (out == kAnyWidth) {
    // With only two tensors to ask, either may be the one that is cut short.
    out = common_length(weights, {name + ".bias"});
    require(in == kAnyWidth || count == in * out, weights.origin(), ": tensor ", name,
            ".weight has ", count, " values, expected ", in * out, " for ", in, " inputs and the ",
            out, " values of ", name, ".bias");
  }
  if (in == kAnyWidth) in = std::min(std::max<int64_t>(ceil_div(count, out), 1), kMaxWidth);
  weight = to_parameter(stored, weights, name + ".weight", {out, in}, device);
  bias = load_parameter(weights, name + ".bias", {out}, device);
}

}  // namespace onecu
