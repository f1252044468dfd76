// Each cloud's k x k transform T, applied as x T to the first k channels; the rest pass through.
// `transforms` is [clouds, k, k].
#pragma once

#include "core/clouds.h"

namespace onecu {

// Turns a transformer's output [clouds, k * k] into transforms, in place, by adding the identity.
Tensor to_transforms(const Tensor& offsets, int64_t k);

// The transformed points, [rows, channels].
Tensor transform_points(const Clouds& clouds, const Tensor& transforms);

// The fused twin: for a weight [out, in], the weights [clouds, out, in] that do on the points as
// they are what it does on the transformed ones.
Tensor fold_transforms(const Tensor& weight, const Tensor& transforms);

}  // namespace onecu
