// From the faces' files to batches on the host, on all threads.
#pragma once

#include <cstdint>

#include "ops/images/half_images.h"
#include "programs/face/faces.h"

namespace onecu {
namespace face {

// [faces, height, width, channels]. A picture is aligned if it has landmarks, and else stretched.
ByteTensor read_crops(const Faces& faces, int64_t channels, Size2d size, Memory memory);

// The same, at the size that `train` takes.
ByteTensor read_stock_crops(const Faces& faces);

// [faces, channels, height, width], unrounded, for faces with landmarks.
Tensor read_aligned(const Faces& faces, int64_t channels, Size2d size, Memory memory);

}  // namespace face
}  // namespace onecu
