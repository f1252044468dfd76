// Named parameters as they were stored, before any layer has given them a shape.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/model_metadata.h"

namespace onecu {

struct StoredTensor {
  std::vector<float> values;   // Row-major.
  std::vector<int64_t> shape;  // Empty where the format keeps none.
};

// Tensors go by their PyTorch state_dict names. A source may hold unrelated ones, so each is read
// only when asked for; a model asks for the large ones once.
class Weights {
 public:
  virtual ~Weights() = default;
  virtual bool contains(const std::string& name) const = 0;
  // Throws, naming the tensor, if it is missing or unreadable.
  virtual StoredTensor read(const std::string& name) const = 0;
  // In string order.
  virtual std::vector<std::string> names() const = 0;
  virtual ModelMetadata metadata() const = 0;
  // The folder or file, for messages.
  virtual std::string origin() const = 0;
};

class MemoryWeights : public Weights {
 public:
  bool contains(const std::string& name) const override { return tensors.count(name) != 0; }
  StoredTensor read(const std::string& name) const override {
    require(contains(name), origin(), ": tensor ", name, " is missing");
    return tensors.at(name);
  }
  std::vector<std::string> names() const override {
    std::vector<std::string> found;
    found.reserve(tensors.size());
    for (const auto& tensor : tensors) found.push_back(tensor.first);
    return found;
  }
  ModelMetadata metadata() const override { return remembered; }
  std::string origin() const override { return "weights in memory"; }

  std::map<std::string, StoredTensor> tensors;
  ModelMetadata remembered;
};

}  // namespace onecu
