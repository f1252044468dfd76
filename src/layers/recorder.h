// Hands a model's intermediate tensors to whoever wants to check them.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "core/tensor.h"

namespace onecu {

// The state_dict name of `child` under `prefix`, which may be empty.
inline std::string child_name(const std::string& prefix, const std::string& child) {
  return prefix.empty() ? child : prefix + "." + child;
}

// A default Recorder is off and costs nothing.
class Recorder {
 public:
  // Must copy what it keeps: the tensor may be overwritten afterwards.
  using Sink = std::function<void(const std::string& name, const Tensor& value)>;

  Recorder() = default;
  explicit Recorder(Sink sink) : sink_(std::move(sink)) {}

  bool on() const { return static_cast<bool>(sink_); }

  // Returns `value`, so that it can wrap a step.
  Tensor operator()(const std::string& prefix, const char* name, Tensor value) const {
    if (sink_) sink_(child_name(prefix, name), value);
    return value;
  }

  // Records the loss's gradient at the tensor `name`, as NAME.grad.
  Tensor gradient(const std::string& prefix, const char* name, Tensor value) const {
    if (sink_) sink_(child_name(prefix, name) + ".grad", value);
    return value;
  }

 private:
  Sink sink_;
};

}  // namespace onecu
