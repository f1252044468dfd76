// NumPy's .npy files: little-endian and in C order, of float, int32_t or int64_t.
#pragma once

#include <string>

#include "core/tensor.h"

namespace onecu {

// Returns a host tensor. The file must hold exactly the type T.
template <class T>
TensorOf<T> read_npy(const std::string& path);

// `tensor` may be on either device.
template <class T>
void write_npy(const std::string& path, const TensorOf<T>& tensor);

// Throws unless write_npy may write to `path`; see require_replaceable.
void require_replaceable_by_npy(const std::string& path);

}  // namespace onecu
