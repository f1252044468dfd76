// SeetaFace's class of the same name, on onecu: a program written for it changes only its include
// and its link line. All that is in this file stays compatible. Link onecu::onecu; see
// docs/face.md.
#pragma once

#include <cstdint>
#include <memory>

// The names are SeetaFace's. NOLINTBEGIN(readability-identifier-naming)
using FaceFeatures = float*;

namespace seeta {

// SeetaFace's other modules define the same types, in a common.h with this guard.
#ifndef SEETA_COMMON_H_
// Rows of interleaved bytes, with no gaps. Colour is in BGR order.
struct ImageData {
  ImageData() = default;
  ImageData(int32_t width, int32_t height, int32_t num_channels = 1)
      : width(width), height(height), num_channels(num_channels) {}

  uint8_t* data = nullptr;
  int32_t width = 0;
  int32_t height = 0;
  int32_t num_channels = 0;
};

struct Rect {
  int32_t x;
  int32_t y;
  int32_t width;
  int32_t height;
};

// What a detector found. onecu detects no faces, but programs pass these on.
struct FaceInfo {
  Rect bbox;
  double roll;
  double pitch;
  double yaw;
  double score;
};

struct FacialLandmark {
  double x;
  double y;
};
#endif

using ::FaceFeatures;

inline namespace onecu_v1 {

// A call returns 1, or 0 for a null pointer, a wrong size or a missing model. A bad model file or a
// feature that is not finite throws std::runtime_error. One thread at a time may use an object.
class __attribute__((visibility("default"))) FaceIdentification {
 public:
  // With no model it can only crop, to 256 x 256 x 3. It uses GPU 0 if it is usable; `fp16`
  // then allows fp16 operands.
  explicit FaceIdentification(const char* model_path = nullptr, bool fp16 = false);
  ~FaceIdentification();
  FaceIdentification(const FaceIdentification&) = delete;
  FaceIdentification& operator=(const FaceIdentification&) = delete;

  uint32_t LoadModel(const char* model_path);

  uint32_t feature_size() const;
  uint32_t crop_width() const;
  uint32_t crop_height() const;
  uint32_t crop_channels() const;

  // `landmarks` are the eyes, the nose and the mouth's corners, left before right in the picture.
  uint8_t CropFace(const ImageData& picture, const FacialLandmark* landmarks,
                   const ImageData& crop) const;
  uint8_t ExtractFeature(const ImageData& crop, FaceFeatures feature);
  uint8_t ExtractFeatureWithCrop(const ImageData& picture, const FacialLandmark* landmarks,
                                 FaceFeatures feature);

  // The cosine, or 0 if either is all zeros. A `size` of -1 stands for feature_size().
  float CalcSimilarity(const float* a, const float* b, long size = -1) const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace onecu_v1
}  // namespace seeta
// NOLINTEND(readability-identifier-naming)
