#include "layers/parameter_set.h"

#include "core/scalar.h"
#include "layers/stored_tensor.h"
#include "ops/fill.h"

namespace onecu {

ParameterSet::ParameterSet(const ParameterList& list) {
  require(!list.items.empty(), "the model has no parameters");
  int64_t learned = 0;
  int64_t tracked = 0;
  for (const ParameterList::Item& item : list.items) {
    (item.gradient != nullptr ? learned : tracked) += round_up(item.shape.elements(), 4);
  }
  const Device device = list.items[0].value->device();
  values_ = zeros({learned}, device);
  gradients_ = zeros({learned}, device);
  statistics_ = zeros({tracked}, device);

  learned = tracked = 0;
  for (const ParameterList::Item& item : list.items) {
    const bool learns = item.gradient != nullptr;
    int64_t& offset = learns ? learned : tracked;
    const auto view = [&](const Tensor& flat) {
      return flat.slice(offset, item.shape.elements()).reshape(item.value->shape());
    };
    const Tensor value = view(learns ? values_ : statistics_);
    value.copy_from(*item.value);
    *item.value = value;
    if (learns) *item.gradient = view(gradients_);
    entries_.push_back({item.name, value.reshape(item.shape),
                        learns ? item.gradient->reshape(item.shape) : Tensor()});
    offset += round_up(item.shape.elements(), 4);
  }
}

MemoryWeights ParameterSet::snapshot(int64_t batches) const {
  const std::string marker = "running_var";
  MemoryWeights weights;
  for (const Entry& entry : entries_) {
    weights.tensors[entry.name] = to_stored(entry.value);
    const size_t place = entry.name.rfind(marker);
    if (place == std::string::npos) continue;
    weights.tensors[entry.name.substr(0, place) + "num_batches_tracked"].values = {
        static_cast<float>(batches)};
  }
  return weights;
}

}  // namespace onecu
