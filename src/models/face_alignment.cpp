#include "models/face_alignment.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "ops/images/warp.h"

namespace onecu {
namespace {

constexpr double kMeanFaceSize = 256;
constexpr Landmarks kMeanFace{{89.3095, 72.9025, 169.3095, 72.9025, 127.8949, 127.0441, 96.8796,
                               184.8907, 159.1065, 184.7601}};

// The least-squares similarity from the mean face to `landmarks`. Among complex numbers it is a
// straight-line fit.
std::vector<float> fit_similarity(const Landmarks& landmarks, Size2d crop) {
  using Point = std::complex<double>;
  constexpr size_t kPoints = 5;
  std::array<Point, kPoints> from, to;
  Point from_centre, to_centre;
  for (size_t i = 0; i < kPoints; ++i) {
    // SeetaFace scales x by the height and y by the width, and its models were trained so.
    from[i] = {kMeanFace[2 * i] * crop.height / kMeanFaceSize,
               kMeanFace[2 * i + 1] * crop.width / kMeanFaceSize};
    to[i] = {landmarks[2 * i], landmarks[2 * i + 1]};
    from_centre += from[i] / double{kPoints};
    to_centre += to[i] / double{kPoints};
  }
  Point turn;
  double spread = 0;
  for (size_t i = 0; i < kPoints; ++i) {
    turn += std::conj(from[i] - from_centre) * (to[i] - to_centre);
    spread += std::norm(from[i] - from_centre);
  }
  turn /= spread;
  const std::complex<float> a(turn), shift(to_centre - turn * from_centre);
  return {a.real(), -a.imag(), shift.real(), a.imag(), a.real(), shift.imag()};
}

}  // namespace

Tensor align_face(const TensorOf<uint8_t>& picture, const Landmarks& landmarks, Size2d crop) {
  return warp(picture, IndexTensor::from_vector({0}, {1}, Device::kCpu),
              Tensor::from_vector(fit_similarity(landmarks, crop), {6}, Device::kCpu), crop);
}

TensorOf<uint8_t> crop_bytes(const Tensor& crop) {
  const int64_t channels = crop.size(1), pixels = crop.size(2) * crop.size(3);
  TensorOf<uint8_t> bytes({1, crop.size(2), crop.size(3), channels}, Device::kCpu);
  for (int64_t i = 0; i < channels * pixels; ++i) {
    bytes.data()[i % pixels * channels + i / pixels] =
        static_cast<uint8_t>(std::min(std::max(crop.data()[i], 0.0F), 255.0F));
  }
  return bytes;
}

double feature_similarity(const float* a, const float* b, int64_t size) {
  double ab = 0, aa = 0, bb = 0;
  for (int64_t i = 0; i < size; ++i) {
    ab += double{a[i]} * b[i];
    aa += double{a[i]} * a[i];
    bb += double{b[i]} * b[i];
  }
  return aa == 0 || bb == 0 ? 0 : ab / std::sqrt(aa * bb);
}

}  // namespace onecu
