// A place in a network's tree of modules, such as "feat.stn.conv1". It names a layer, and gives
// the layer its weights.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>

#include "core/shape.h"
#include "core/weights.h"
#include "layers/recorder.h"

namespace onecu {

class Scope {
 public:
  // A tensor of a layer that has no stored weights: every element is `value`.
  struct Blank {
    const char* name;
    Shape shape;
    float value;
  };

  // The root of a new network. Once its graph is built, draw_parameters gives it random weights.
  Scope() = default;
  // The root of a stored network. `weights` must last until its graph is built.
  explicit Scope(const Weights& weights) : stored_(&weights) {}

  Scope operator[](const std::string& child) const {
    Scope result = *this;
    result.path_ = child.empty() ? path_ : child_name(path_, child);
    return result;
  }
  // numbered("conv", 2) is the child "conv2".
  Scope numbered(const char* stem, int64_t number) const { return (*this)[concat(stem, number)]; }

  const std::string& path() const { return path_; }
  // Null for a new network.
  const Weights* stored() const { return stored_; }

  // What a layer at path() loads from: the stored weights, or else `blanks`.
  std::shared_ptr<const Weights> weights_or(std::initializer_list<Blank> blanks) const {
    if (stored_ != nullptr) return {std::shared_ptr<void>(), stored_};
    auto weights = std::make_shared<MemoryWeights>();
    for (const Blank& blank : blanks) {
      weights->tensors[child_name(path_, blank.name)].values.assign(blank.shape.elements(),
                                                                    blank.value);
    }
    return weights;
  }

 private:
  const Weights* stored_ = nullptr;
  std::string path_;
};

}  // namespace onecu
