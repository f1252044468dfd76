#include "ops/images/image_frame.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct ReframedElement {
  const float* x;
  float* y;
  Size2d from, to;
  int64_t offset;

  ONECU_HOST_DEVICE void operator()(int64_t line, int64_t column) const {
    const int64_t plane = line / to.height, row = line % to.height - offset, own = column - offset;
    const bool inside = row >= 0 && row < from.height && own >= 0 && own < from.width;
    y[line * to.width + column] = inside ? x[(plane * from.height + row) * from.width + own] : 0;
  }
};

struct PlanarPixel {
  const uint8_t* x;
  float* y;
  int64_t pixels, channels;

  ONECU_HOST_DEVICE void operator()(int64_t image, int64_t pixel) const {
    for (int64_t c = 0; c < channels; ++c) {
      y[(image * channels + c) * pixels + pixel] = x[(image * pixels + pixel) * channels + c];
    }
  }
};

}  // namespace

Tensor reframe(const Tensor& x, int64_t offset, Size2d size) {
  require(x.rank() == 4, "reframe: ", x.shape(), " is not a batch of images");
  Tensor y({x.size(0), x.size(1), size.height, size.width}, x.device());
  for_each_cell(x.device(), y.shape().product(0, 3), size.width,
                ReframedElement{x.data(), y.data(), {x.size(2), x.size(3)}, size, offset});
  return y;
}

Tensor to_planar(const TensorOf<uint8_t>& interleaved) {
  const Shape& shape = interleaved.shape();
  require(shape.rank() == 4, "to_planar: ", shape, " is not a batch of images");
  Tensor y({shape[0], shape[3], shape[1], shape[2]}, interleaved.device());
  for_each_cell(y.device(), shape[0], shape[1] * shape[2],
                PlanarPixel{interleaved.data(), y.data(), shape[1] * shape[2], shape[3]});
  return y;
}

}  // namespace onecu
