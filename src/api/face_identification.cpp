#include "onecu/face_identification.h"

#include <algorithm>

#include "api/model_options.h"
#include "convert/from_seeta.h"
#include "models/face_alignment.h"
#include "runtime/image_network.h"

namespace seeta {
namespace {

onecu::ByteTensor borrowed(const ImageData& image) {
  return onecu::ByteTensor::borrow(image.data, {1, image.height, image.width, image.num_channels},
                                   onecu::Memory::kHost);
}

uint8_t deliver(const onecu::Tensor& result, FaceFeatures feature) {
  std::copy_n(result.data(), result.elements(), feature);
  return 1;
}

}  // namespace

struct FaceIdentification::Implementation {
  bool fp16 = false;
  int64_t channels = 3;
  onecu::Size2d crop{256, 256};
  std::unique_ptr<onecu::ImageNetwork> network;

  bool on_gpu() const { return network->device() == onecu::Device::kCuda; }
  bool is_picture(const ImageData& image) const {
    return image.data != nullptr && image.width > 0 && image.height > 0 &&
           image.num_channels == channels;
  }
  bool is_crop(const ImageData& image) const {
    return is_picture(image) && image.height == crop.height && image.width == crop.width;
  }

  onecu::Tensor align(const ImageData& picture, const FacialLandmark* points) const {
    onecu::Landmarks landmarks;
    for (size_t i = 0; i < landmarks.size(); ++i) {
      landmarks[i] = i % 2 == 0 ? points[i / 2].x : points[i / 2].y;
    }
    return onecu::align_face(borrowed(picture), landmarks, crop);
  }
};

FaceIdentification::FaceIdentification(const char* model_path, bool fp16)
    : implementation_(std::make_unique<Implementation>()) {
  implementation_->fp16 = fp16;
  LoadModel(model_path);
}

FaceIdentification::~FaceIdentification() = default;

uint32_t FaceIdentification::LoadModel(const char* model_path) {
  if (model_path == nullptr) return 0;
  Implementation& own = *implementation_;
  const onecu::GpuScope first_gpu(true);
  const onecu::GpuInfo& gpu = onecu::gpu_info();
  const bool half = own.fp16 && gpu.code_capability >= 70;
  const onecu::Device device = gpu.usable ? onecu::Device::kCuda : onecu::Device::kCpu;
  own.network = std::make_unique<onecu::ImageNetwork>(
      onecu::from_seeta(onecu::read_seeta_model(model_path), device), "features",
      half ? onecu::Precision::kFp16 : onecu::Precision::kFp32, model_path);
  own.channels = own.network->channels();
  own.crop = own.network->image_size();
  return 1;
}

uint32_t FaceIdentification::feature_size() const {
  return implementation_->network ? implementation_->network->output_width() : 0;
}

uint32_t FaceIdentification::crop_width() const { return implementation_->crop.width; }
uint32_t FaceIdentification::crop_height() const { return implementation_->crop.height; }
uint32_t FaceIdentification::crop_channels() const { return implementation_->channels; }

uint8_t FaceIdentification::CropFace(const ImageData& picture, const FacialLandmark* landmarks,
                                     const ImageData& crop) const {
  const Implementation& own = *implementation_;
  if (!own.is_picture(picture) || landmarks == nullptr || !own.is_crop(crop)) return 0;
  borrowed(crop).copy_from(onecu::crop_bytes(own.align(picture, landmarks)));
  return 1;
}

uint8_t FaceIdentification::ExtractFeature(const ImageData& crop, FaceFeatures feature) {
  const Implementation& own = *implementation_;
  if (!own.network || !own.is_crop(crop) || feature == nullptr) return 0;
  const onecu::GpuScope gpu(own.on_gpu());
  return deliver(own.network->forward(borrowed(crop)), feature);
}

uint8_t FaceIdentification::ExtractFeatureWithCrop(const ImageData& picture,
                                                   const FacialLandmark* landmarks,
                                                   FaceFeatures feature) {
  const Implementation& own = *implementation_;
  if (!own.network || !own.is_picture(picture) || landmarks == nullptr || feature == nullptr)
    return 0;
  const onecu::GpuScope gpu(own.on_gpu());
  return deliver(own.network->forward(own.align(picture, landmarks)), feature);
}

float FaceIdentification::CalcSimilarity(const float* a, const float* b, long size) const {
  if (a == nullptr || b == nullptr) return 0;
  return static_cast<float>(onecu::feature_similarity(a, b, size == -1 ? feature_size() : size));
}

}  // namespace seeta
