#include "ops/images/warp.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

// The work for a pixel grows with the square of this.
constexpr double kMostBicubicWidening = 16;

// Places are doubles, so that both back ends put one near an edge on the same side of it.
template <class T>
struct SampledPlane {
  const T* first;
  int64_t height, width, step;

  ONECU_HOST_DEVICE double at(int64_t y, int64_t x) const { return first[(y * width + x) * step]; }

  ONECU_HOST_DEVICE double linear(double u, double v) const {
    if (!(u >= 0 && u + 1 < width && v >= 0 && v + 1 < height)) return 0;
    const auto x = static_cast<int64_t>(u), y = static_cast<int64_t>(v);
    const auto across = [&](int64_t row) {
      return at(row, x) + (u - x) * (at(row, x + 1) - at(row, x));
    };
    return across(y) + (v - y) * (across(y + 1) - across(y));
  }

  ONECU_HOST_DEVICE double bicubic(double u, double v, double widening) const {
    if (!(u >= 0 && u < width && v >= 0 && v < height)) return 0;
    double sum = 0, total = 0;
    for (auto y = static_cast<int64_t>(ceil(v - 2 * widening)); y < v + 2 * widening; ++y) {
      for (auto x = static_cast<int64_t>(ceil(u - 2 * widening)); x < u + 2 * widening; ++x) {
        const double weight = keys(fabs(v - y) / widening) * keys(fabs(u - x) / widening);
        sum += weight * at(nearest(y, height), nearest(x, width));
        total += weight;
      }
    }
    return sum / total;
  }

  ONECU_HOST_DEVICE static double keys(double d) {
    return d <= 1 ? (1.5 * d - 2.5) * d * d + 1 : ((2.5 - 0.5 * d) * d - 4) * d + 2;
  }
  ONECU_HOST_DEVICE static int64_t nearest(int64_t index, int64_t size) {
    return index < 0 ? 0 : (index < size ? index : size - 1);
  }
};

template <class T>
struct WarpedPixel {
  const T* images;
  const int32_t* picks;  // Null for planar images, which are taken in order.
  const float* transforms;
  float* result;
  int64_t channels;
  Size2d from, to;
  Sampling sampling;

  ONECU_HOST_DEVICE void operator()(int64_t line, int64_t column) const {
    const int64_t image = line / to.height, row = line % to.height;
    const int64_t area = from.height * from.width;
    const T* own = images + (picks != nullptr ? picks[image] : image) * channels * area;
    const float* t = transforms + 6 * image;
    const double x = column, y = row, u = t[0] * x + t[1] * y + t[2],
                 v = t[3] * x + t[4] * y + t[5];
    for (int64_t c = 0; c < channels; ++c) {
      const SampledPlane<T> plane{own + (picks != nullptr ? c : c * area), from.height, from.width,
                                  picks != nullptr ? channels : 1};
      result[((image * channels + c) * to.height + row) * to.width + column] = static_cast<float>(
          sampling == Sampling::kLinear ? plane.linear(u, v) : plane.bicubic(u, v, widening(t)));
    }
  }

  ONECU_HOST_DEVICE static double widening(const float* t) {
    return fmin(fmax(hypot(double{t[0]}, double{t[1]}), 1.0), kMostBicubicWidening);
  }
};

Tensor warp_result(int64_t images, int64_t channels, const Tensor& transforms, Size2d size) {
  require(transforms.elements() == 6 * images, "warp: ", transforms.shape(),
          " is not six values for each of ", images, " images");
  return {{images, channels, size.height, size.width}, transforms.device()};
}

}  // namespace

Tensor warp(const Tensor& x, const Tensor& transforms, Size2d size, Sampling sampling) {
  require(x.rank() == 4, "warp: ", x.shape(), " is not a batch of images");
  require_same_device("warp", x, transforms);
  Tensor y = warp_result(x.size(0), x.size(1), transforms, size);
  for_each_cell(y.device(), y.size(0) * size.height, size.width,
                WarpedPixel<float>{x.data(),
                                   nullptr,
                                   transforms.data(),
                                   y.data(),
                                   x.size(1),
                                   {x.size(2), x.size(3)},
                                   size,
                                   sampling});
  return y;
}

Tensor warp(const TensorOf<uint8_t>& interleaved, const IndexTensor& picks,
            const Tensor& transforms, Size2d size) {
  const Shape& shape = interleaved.shape();
  require(shape.rank() == 4, "warp: ", shape, " is not a batch of images");
  require_same_device("warp", interleaved, transforms);
  require_same_device("warp", interleaved, picks);
  Tensor y = warp_result(picks.elements(), shape[3], transforms, size);
  for_each_cell(y.device(), y.size(0) * size.height, size.width,
                WarpedPixel<uint8_t>{interleaved.data(),
                                     picks.data(),
                                     transforms.data(),
                                     y.data(),
                                     shape[3],
                                     {shape[1], shape[2]},
                                     size,
                                     Sampling::kLinear});
  return y;
}

}  // namespace onecu
