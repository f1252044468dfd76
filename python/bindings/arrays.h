// Arrays and weights, on their way between Python and the library.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "core/weights.h"

namespace onecu {

namespace nb = nanobind;

using AnyArray = nb::ndarray<nb::ro, nb::c_contig>;
using HostFloats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using NamedArrays = std::map<std::string, HostFloats>;

// Python's share in `owner`, which holds an array's memory.
template <class Owner>
nb::capsule keep(std::unique_ptr<Owner> owner) {
  return {owner.release(), [](void* kept) noexcept { delete static_cast<Owner*>(kept); }};
}

inline nb::ndarray<nb::numpy, float> to_numpy(StoredTensor tensor) {
  std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  if (shape.empty()) shape = {tensor.values.size()};
  auto values = std::make_unique<std::vector<float>>(std::move(tensor.values));
  float* data = values->data();
  return {data, shape.size(), shape.data(), keep(std::move(values))};
}

inline Memory memory_of(int device_type, int device_id, int gpu = 0) {
  if (device_type != nb::device::cuda::value) {
    require(device_type == nb::device::cpu::value,
            "the array is neither on the CPU nor on a CUDA device");
    return Memory::kHost;
  }
  require(device_id == gpu, "the array is on cuda:", device_id, ", and the model is on cuda:", gpu);
  return Memory::kCuda;
}

template <class T>
TensorOf<T> borrow_rows(const AnyArray& array, int gpu = 0) {
  const auto channels = static_cast<int64_t>(array.shape(array.ndim() - 1));
  const int64_t rows = array.shape(0) * (array.ndim() == 3 ? array.shape(1) : 1);
  return TensorOf<T>::borrow(static_cast<T*>(const_cast<void*>(array.data())), {rows, channels},
                             memory_of(array.device_type(), array.device_id(), gpu));
}

// `points` is [clouds, points, channels], or [rows, channels] with the clouds' sizes.
inline std::vector<int64_t> offsets_of(const AnyArray& points, std::vector<int64_t> sizes) {
  if (points.ndim() == 3) sizes.assign(points.shape(0), static_cast<int64_t>(points.shape(1)));
  std::vector<int64_t> offsets{0};
  for (const int64_t size : sizes) offsets.push_back(offsets.back() + size);
  return offsets;
}

class ArrayWeights : public MemoryWeights {
 public:
  ArrayWeights(const NamedArrays& arrays, std::string origin) : origin_(std::move(origin)) {
    for (const auto& [name, array] : arrays) {
      tensors[name] = {{array.data(), array.data() + array.size()},
                       {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
    }
  }

  std::string origin() const override { return origin_; }

 private:
  std::string origin_;
};

}  // namespace onecu
