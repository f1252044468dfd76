#include "programs/face/crops.h"

#include <cmath>

#include "core/thread_pool.h"
#include "models/viplfacenet.h"
#include "programs/face/picture.h"

namespace onecu {
namespace face {
namespace {

// Landmarks in another unit or order would give a blank crop, and a feature that means nothing.
Tensor aligned_crop(const Face& face, int64_t channels, Size2d size) {
  const ByteTensor picture = read_picture(face.path, channels);
  const Landmarks& at = face.landmarks;
  require(std::hypot(at[2] - at[0], at[3] - at[1]) >= 2, face.path,
          ": the eyes are under two pixels apart; landmarks are in pixels, as x y x y ...");
  bool inside = false;
  for (size_t i = 0; i < at.size(); i += 2) {
    inside |=
        at[i] >= 0 && at[i] < picture.size(2) && at[i + 1] >= 0 && at[i + 1] < picture.size(1);
  }
  require(inside, face.path, ": every landmark lies outside its ", picture.size(2), " x ",
          picture.size(1), " pixels");
  return align_face(picture, at, size);
}

}  // namespace

ByteTensor read_crops(const Faces& faces, int64_t channels, Size2d size, Memory memory) {
  const auto count = static_cast<int64_t>(faces.size());
  ByteTensor crops({count, size.height, size.width, channels}, memory);
  parallel_for(count, [&](int64_t i) {
    const Face& face = faces[i];
    crops.slice(i, 1).copy_from(face.has_landmarks
                                    ? crop_bytes(aligned_crop(face, channels, size))
                                    : resized(read_picture(face.path, channels), size));
  });
  return crops;
}

ByteTensor read_stock_crops(const Faces& faces) {
  const int64_t side = FaceArchitecture().crop;
  return read_crops(faces, FaceArchitecture::kChannels, {side, side}, Memory::kHost);
}

Tensor read_aligned(const Faces& faces, int64_t channels, Size2d size, Memory memory) {
  const auto count = static_cast<int64_t>(faces.size());
  Tensor crops({count, channels, size.height, size.width}, memory);
  parallel_for(count, [&](int64_t i) {
    crops.slice(i, 1).copy_from(aligned_crop(faces[i], channels, size));
  });
  return crops;
}

}  // namespace face
}  // namespace onecu
