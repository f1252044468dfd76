#include "training/fresh_weights.h"

#include <cmath>
#include <utility>

#include "layers/recorder.h"
#include "ops/random.h"

namespace onecu {
namespace {

constexpr int64_t kStockFeatures = 64;

// The T-Nets and the classifier have the same layers, under names that differ a little.
void add_stock_layers(FreshWeights& weights, const std::string& points, const std::string& head,
                      int64_t in, int64_t out) {
  int number = 0;
  for (const int64_t width : {kStockFeatures, int64_t{128}, int64_t{1024}}) {
    weights.add_linear(concat(points, ".conv", ++number), std::exchange(in, width), width);
    weights.add_batch_norm(concat(points, ".bn", number), width);
  }
  const int norms_before = head == points ? number : 0;
  number = 0;
  for (const int64_t width : {512, 256}) {
    weights.add_linear(child_name(head, concat("fc", ++number)), std::exchange(in, width), width);
    weights.add_batch_norm(child_name(head, concat("bn", norms_before + number)), width);
  }
  weights.add_linear(child_name(head, "fc3"), in, out);
}

}  // namespace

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

MemoryWeights fresh_pointnet(int64_t channels, int64_t classes, RandomKey key) {
  FreshWeights weights(key);
  add_stock_layers(weights, "feat.stn", "feat.stn", channels, 9);
  add_stock_layers(weights, "feat.fstn", "feat.fstn", kStockFeatures,
                   kStockFeatures * kStockFeatures);
  add_stock_layers(weights, "feat", "", channels, classes);
  return std::move(static_cast<MemoryWeights&>(weights));
}

}  // namespace onecu
