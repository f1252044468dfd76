// The data of one value of a graph, for one batch.
#pragma once

#include <memory>
#include <utility>

#include "core/tensor.h"

namespace onecu {

class Operand;

// A value in a form that some kernels prefer to plain fp32, such as padded rows of fp16.
class PackedValue {
 public:
  virtual ~PackedValue() = default;

  virtual Tensor unpack() const = 0;
  // For a gradient: its sum with `other` in one fused kernel, or undefined if it has none for that.
  virtual Operand plus(const Operand& other) const;
  // For a graph's input: where its data lies, which a CUDA graph depends on. With null,
  // the batch is never replayed.
  virtual const void* address() const { return nullptr; }
};

class Operand {
 public:
  Operand() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a tensor is the usual form.
  Operand(Tensor plain) : plain_(std::move(plain)), defined_(true) {}
  explicit Operand(std::shared_ptr<const PackedValue> packed)
      : packed_(std::move(packed)), defined_(true) {}

  bool defined() const { return defined_; }
  bool is_packed() const { return packed_ != nullptr; }
  Tensor plain() const { return plain_.defined() || !packed_ ? plain_ : packed_->unpack(); }
  // Null unless it is packed in that form.
  template <class Form>
  const Form* packed() const {
    return dynamic_cast<const Form*>(packed_.get());
  }
  // Keeps a packed copy beside a plain value, so that its next reader need not convert it again.
  void cache(std::shared_ptr<const PackedValue> packed) {
    if (!packed_) packed_ = std::move(packed);
  }
  const void* address() const {
    return plain_.defined() || !packed_ ? plain_.data() : packed_->address();
  }

 private:
  Tensor plain_;
  std::shared_ptr<const PackedValue> packed_;
  bool defined_ = false;
};

inline Operand PackedValue::plus(const Operand& /*other*/) const { return {}; }

// An operand that holds a new `Form`, made from `arguments`.
template <class Form, class... Arguments>
Operand packed_operand(Arguments&&... arguments) {
  return Operand(std::make_shared<const Form>(std::forward<Arguments>(arguments)...));
}

}  // namespace onecu
