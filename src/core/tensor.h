// A contiguous, row-major array on the host or the GPU. The maths is in ops/.
#pragma once

#include <cstdint>
#include <vector>

#include "core/memory.h"
#include "core/shape.h"
#include "core/stream.h"

namespace onecu {

// As in PyTorch, copies and views share one storage, which goes back to the pool with the last of
// them; clone() makes a separate one.
template <class T>
class TensorOf {
 public:
  TensorOf() = default;
  // The elements start undefined.
  TensorOf(const Shape& shape, Memory memory)
      : buffer_(shape.elements() * sizeof(T), memory),
        data_(static_cast<T*>(buffer_.data())),
        shape_(shape),
        memory_(memory) {}
  TensorOf(const Shape& shape, Device device) : TensorOf(shape, memory_on(device)) {}

  static TensorOf from_vector(const std::vector<T>& values, const Shape& shape, Device device) {
    require(static_cast<int64_t>(values.size()) == shape.elements(), values.size(),
            " values do not fill shape ", shape);
    TensorOf result(shape, device);
    copy_bytes_async(result.data_, result.memory_, values.data(), Memory::kHost, result.bytes());
    return result;
  }

  // A view of memory that is someone else's, who keeps it alive for as long as it is used.
  static TensorOf borrow(T* data, const Shape& shape, Memory memory) {
    TensorOf result;
    result.data_ = data;
    result.shape_ = shape;
    result.memory_ = memory;
    return result;
  }

  bool defined() const { return data_ != nullptr; }
  T* data() const { return data_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t size(int dim) const { return shape_[dim]; }
  int64_t elements() const { return shape_.elements(); }
  size_t bytes() const { return elements() * sizeof(T); }
  Memory memory() const { return memory_; }
  Device device() const { return memory_ == Memory::kCuda ? Device::kCuda : Device::kCpu; }

  // Views.
  TensorOf reshape(const Shape& shape) const {
    require(shape.elements() == elements(), "reshape: ", shape_, " does not fit ", shape);
    return view(0, shape);
  }
  TensorOf flatten() const { return view(0, {elements()}); }
  TensorOf squeeze(int dim) const { return size(dim) == 1 ? view(0, shape_.removed(dim)) : *this; }
  TensorOf unsqueeze(int dim) const { return view(0, shape_.inserted(dim, 1)); }
  // `count` entries of the first dimension.
  TensorOf slice(int64_t first, int64_t count) const {
    require(first >= 0 && count >= 0 && first + count <= size(0), "slice: ", count, " rows from ",
            first, " lie outside ", shape_);
    return view(first * shape_.product(1, rank()), shape_.resized(0, count));
  }

  // Copies. See copy_bytes_async for what the first one asks of its caller.
  void copy_from_async(const TensorOf& source) const {
    require(source.shape_ == shape_, "copy: ", source.shape_, " does not match ", shape_);
    copy_bytes_async(data_, memory_, source.data_, source.memory_, bytes());
  }
  void copy_from(const TensorOf& source) const {
    copy_from_async(source);
    if (source.device() != device()) synchronize(Device::kCuda);
  }
  TensorOf clone() const { return copied_to(device()); }
  // The tensor itself if it is already there.
  TensorOf to(Device target) const { return target == device() ? *this : copied_to(target); }
  std::vector<T> to_vector() const {
    std::vector<T> values(elements());
    copy_bytes_async(values.data(), Memory::kHost, data_, memory_, bytes());
    synchronize(device());
    return values;
  }

 private:
  TensorOf view(int64_t offset, const Shape& shape) const {
    TensorOf result = *this;
    result.data_ += offset;
    result.shape_ = shape;
    return result;
  }

  TensorOf copied_to(Device target) const {
    TensorOf result(shape_, target);
    result.copy_from(*this);
    return result;
  }

  Buffer buffer_;
  T* data_ = nullptr;
  Shape shape_{0};
  Memory memory_ = Memory::kHost;
};

using Tensor = TensorOf<float>;
using IndexTensor = TensorOf<int32_t>;

template <class A, class B>
void require_same_device(const char* op, const A& a, const B& b) {
  require(a.device() == b.device(), op, ": one operand is on ", to_string(a.device()),
          " and another on ", to_string(b.device()));
}

inline void require_gradient_of(const char* op, const Tensor& value, const Tensor& gradient) {
  require_same_device(op, value, gradient);
  require(value.shape() == gradient.shape(), op, ": gradient ", gradient.shape(),
          " does not match ", value.shape());
}

}  // namespace onecu
