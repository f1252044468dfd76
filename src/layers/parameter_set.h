// All of a model's tensors in three flat ones, so that an optimiser step, a checkpoint or an
// all-reduce is one operation.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "core/weights.h"

namespace onecu {

// What a layer's list_parameters fills in. It points at the layer's own members.
class ParameterList {
 public:
  struct Item {
    std::string name;
    Shape shape;  // PyTorch's.
    Tensor* value;
    Tensor* gradient;  // Null for a running statistic.
  };

  void add(const std::string& name, Tensor& value, Tensor& gradient, const Shape& shape) {
    items.push_back({name, shape, &value, &gradient});
  }
  void add(const std::string& name, Tensor& value, Tensor& gradient) {
    add(name, value, gradient, value.shape());
  }
  void add_statistic(const std::string& name, Tensor& value) {
    items.push_back({name, value.shape(), &value, nullptr});
  }

  std::vector<Item> items;
};

class ParameterSet {
 public:
  struct Entry {
    std::string name;
    Tensor value;     // In PyTorch's shape.
    Tensor gradient;  // Undefined for a running statistic.
  };

  // Moves the listed tensors into the flat ones, leaving views in the layers, and gives each
  // parameter a gradient. A backward pass overwrites gradients, so nothing needs to zero them.
  explicit ParameterSet(const ParameterList& list);

  // For a model with list_parameters(ParameterList&).
  template <class Model>
  static ParameterSet of(Model& model) {
    ParameterList list;
    model.list_parameters(list);
    return ParameterSet(list);
  }

  // Each tensor starts at a multiple of four floats; the gaps hold zeros.
  const Tensor& values() const { return values_; }
  const Tensor& gradients() const { return gradients_; }
  const Tensor& statistics() const { return statistics_; }
  const std::vector<Entry>& entries() const { return entries_; }

  // A state_dict on the host. `batches` is each BatchNorm's num_batches_tracked.
  MemoryWeights snapshot(int64_t batches) const;

 private:
  Tensor values_;
  Tensor gradients_;
  Tensor statistics_;
  std::vector<Entry> entries_;
};

}  // namespace onecu
