#include "presets.h"

#include "arrays.h"
#include "models/presets/presets.h"

namespace onecu {
namespace {

using NewArrays = std::map<std::string, nb::ndarray<nb::numpy, float>>;

std::pair<NewArrays, ModelMetadata> new_preset_arrays(const std::string& name, int64_t channels,
                                                      int64_t classes,
                                                      const PresetSettings& settings,
                                                      uint64_t seed) {
  MemoryWeights weights = new_preset_weights(name, channels, classes, settings, RandomKey(seed));
  NewArrays arrays;
  for (auto& tensor : weights.tensors) arrays[tensor.first] = to_numpy(std::move(tensor.second));
  return {arrays, weights.remembered};
}

}  // namespace

void bind_presets(nb::module_& module) {
  module.def("preset_names", &preset_names);
  module.def("new_preset_weights", &new_preset_arrays);
}

}  // namespace onecu
