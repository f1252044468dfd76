#include "training/fine_tuning.h"

#include <string>
#include <utility>

#include "models/trainable_pointnet.h"
#include "models/variant.h"
#include "training/fresh_weights.h"

namespace onecu {

MemoryWeights fitted_to_classes(const Weights& initial, int64_t classes, RandomKey key) {
  const TrainablePointNet loaded(initial, Device::kCpu);
  const PointNet& model = loaded.model();
  MemoryWeights weights = loaded.parameters().snapshot(0);
  if (model.info().classes != classes) {
    FreshWeights last(key);
    last.add_linear(model.output_name, model.output.in_features(), classes);
    for (const auto& tensor : last.tensors) weights.tensors[tensor.first] = tensor.second;
  }
  return named_as(initial, std::move(weights));
}

MemoryWeights named_as(const Weights& source, MemoryWeights snapshot) {
  const VariantWeights variant(source);
  MemoryWeights renamed;
  for (auto& tensor : snapshot.tensors) {
    const std::string name = variant.stored_name(tensor.first);
    const bool is_bias = name.substr(name.rfind('.')) == ".bias";
    if (!is_bias || source.contains(name)) renamed.tensors[name] = std::move(tensor.second);
  }
  return renamed;
}

}  // namespace onecu
