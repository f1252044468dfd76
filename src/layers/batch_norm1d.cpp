#include "layers/batch_norm1d.h"

namespace onecu {

BatchNorm1d::BatchNorm1d(const Weights& weights, const std::string& name, Device device,
                         int64_t channels) {
  const std::vector<std::string> names = tensor_names(name);
  const Shape shape{channels == kAnyWidth ? common_length(weights, names) : channels};
  parameters.weight = load_parameter(weights, names[0], shape, device);
  parameters.bias = load_parameter(weights, names[1], shape, device);
  parameters.running_mean = load_parameter(weights, names[2], shape, device);
  const StoredTensor variances = weights.read(names[3]);
  for (const float variance : variances.values) {
    require(variance >= 0, weights.origin(), ": tensor ", names[3], " holds ", variance,
            ", which is not a variance");
  }
  parameters.running_var = to_parameter(variances, weights, names[3], shape, device);
}

}  // namespace onecu
