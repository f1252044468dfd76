#include "training/fresh_weights.h"

#include <cmath>

#include "ops/random.h"

namespace onecu {

void FreshWeights::add_linear(const std::string& name, int64_t in, int64_t out) {
  const float bound = 1 / std::sqrt(static_cast<float>(in));
  const auto draw = [&](int64_t count) {
    return uniform({count}, bound, key_.fork(draws_++), Device::kCpu).to_vector();
  };
  tensors[name + ".weight"] = {draw(out * in), {out, in}};
  tensors[name + ".bias"] = {draw(out), {out}};
}

void FreshWeights::add_batch_norm(const std::string& name, int64_t width) {
  const auto all = [&](float value) {
    return StoredTensor{std::vector<float>(width, value), {width}};
  };
  tensors[name + ".weight"] = tensors[name + ".running_var"] = all(1);
  tensors[name + ".bias"] = tensors[name + ".running_mean"] = all(0);
}

}  // namespace onecu
