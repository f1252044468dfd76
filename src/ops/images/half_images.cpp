#include "ops/images/half_images.h"

#include <climits>

#include "backends/for_each.h"

namespace onecu {
namespace {

struct ImageStrides {
  int channel, y, x;

  ONECU_HOST_DEVICE int at(int c, int row, int column) const {
    return c * channel + row * y + column * x;
  }
};

// The sizes of HalfImages::pieces. HalfImages' limit keeps every index within 32 bits, whose
// divisions are much the quicker.
struct PieceGrid {
  unsigned height, width, pieces;

  struct Place {
    int image, y, x, piece;
  };

  static PieceGrid of(const HalfImages& images) {
    const auto size = [&](int dim) { return static_cast<unsigned>(images.pieces.size(dim)); };
    return {size(1), size(2), size(3)};
  }

  ONECU_HOST_DEVICE Place place_of(int64_t index) const {
    const unsigned pixel = static_cast<unsigned>(index) / pieces, line = pixel / width;
    return {static_cast<int>(line / height), static_cast<int>(line % height),
            static_cast<int>(pixel % width),
            static_cast<int>(static_cast<unsigned>(index) % pieces)};
  }
  ONECU_HOST_DEVICE unsigned index_of(int image, int y, int x, int piece) const {
    return ((image * height + y) * width + x) * pieces + piece;
  }
};

// Makes the same piece of several images, which share its addends and its index arithmetic.
template <class T>
struct ProloguePiece {
  static constexpr int kImages = 8;

  const T* source;
  const float* addend;
  EightHalves* result;
  ImageStrides strides, addend_strides;
  int64_t image_stride;
  PieceGrid grid;
  int images, channels, width, margin;
  bool paired;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const PieceGrid::Place at = grid.place_of(index);
    int offsets[8];
    float addends[8];
    for (int i = 0; i < 8; ++i) {
      const int x = paired ? 2 * at.x + i / 4 : at.x, c = paired ? i % 4 : 8 * at.piece + i;
      const bool real = c < channels && x < width;
      offsets[i] = real ? strides.at(c, at.y + margin, x + margin) : -1;
      addends[i] = real && addend ? addend[addend_strides.at(c, at.y + margin, x + margin)] : 0;
    }
    for (int image = at.image * kImages; image < (at.image + 1) * kImages && image < images;
         ++image) {
      const T* own = source + image * image_stride;
      float values[8];
      for (int i = 0; i < 8; ++i) values[i] = offsets[i] < 0 ? 0 : own[offsets[i]] + addends[i];
      result[grid.index_of(image, at.y, at.x, at.piece)] = EightHalves::rounded(values);
    }
  }
};

struct PlanarOfPiece {
  const EightHalves* source;
  float* result;
  PieceGrid grid;
  int64_t channels;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const PieceGrid::Place at = grid.place_of(index);
    const EightHalves piece = source[index];
    for (int i = 0; i < 8; ++i) {
      const int64_t c = 8 * at.piece + i, plane = at.image * channels + c;
      if (c < channels) result[(plane * grid.height + at.y) * grid.width + at.x] = piece[i];
    }
  }
};

struct PoolPiece {
  const EightHalves* source;
  EightHalves* result;
  PieceGrid from, to;
  int window, stride;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const PieceGrid::Place at = to.place_of(index);
    EightHalves best{};
    // Three by three at a time, so that the loads overlap. Past the end it repeats the last.
    const int top = at.y * stride, bottom = clipped(top + window, from.height) - 1;
    const int left = at.x * stride, right = clipped(left + window, from.width) - 1;
    for (int y = top; y <= bottom; y += 3) {
      for (int x = left; x <= right; x += 3) {
        for (int i = 0; i < 9; ++i) {
          best.raise_to(source[from.index_of(at.image, clipped(y + i / 3, bottom),
                                             clipped(x + i % 3, right), at.piece)]);
        }
      }
    }
    result[index] = best;
  }

  ONECU_HOST_DEVICE static int clipped(int value, int limit) {
    return value < limit ? value : limit;
  }
};

// Of [1, channels, height, width], with 0 for a dimension that is broadcast.
ImageStrides planar_strides(const Shape& shape) {
  const auto stride = [&](int dim) {
    return shape[dim] == 1 ? 0 : static_cast<int>(shape.product(dim + 1, 4));
  };
  return {stride(1), stride(2), stride(3)};
}

template <class T>
HalfImages run_prologue(const TensorOf<T>& source, const Shape& shape, const ImageStrides& strides,
                        const HalfConvPrologue& prologue) {
  const int64_t margin = prologue.margin, image_values = shape.product(1, 4);
  require(margin >= 0 && 2 * margin < std::min(shape[2], shape[3]) && image_values <= INT_MAX,
          "to_half_images: cannot take images of ", shape, " with a margin of ", margin);
  ImageStrides addend_strides{};
  if (prologue.addend.defined()) {
    const Shape& own = prologue.addend.shape();
    require_same_device("to_half_images", source, prologue.addend);
    for (int dim = 0; dim < 4; ++dim) {
      require(own.rank() == 4 && (own[dim] == 1 || (dim > 0 && own[dim] == shape[dim])),
              "to_half_images: cannot add ", own, " to each of ", shape);
    }
    addend_strides = planar_strides(own);
  }
  HalfImages result({shape[0], shape[1], shape[2] - 2 * margin, shape[3] - 2 * margin},
                    prologue.layout, source.device());
  for_each(source.device(),
           ceil_div(shape[0], ProloguePiece<T>::kImages) * result.pieces.shape().product(1, 4),
           ProloguePiece<T>{source.data(), prologue.addend.data(), result.pieces.data(), strides,
                            addend_strides, image_values, PieceGrid::of(result),
                            static_cast<int>(shape[0]), static_cast<int>(shape[1]),
                            static_cast<int>(result.shape[3]), static_cast<int>(margin),
                            prologue.layout == HalfLayout::kPairs});
  return result;
}

}  // namespace

HalfImages::HalfImages(const Shape& shape, HalfLayout layout, Device device)
    : shape(shape), layout(layout) {
  const bool paired = layout == HalfLayout::kPairs;
  require(!paired || shape[1] <= 4, "pairs of pixels hold up to 4 channels, not ", shape[1]);
  const Shape stored{shape[0], shape[2], ceil_div(shape[3], paired ? 2 : 1), ceil_div(shape[1], 8)};
  require(stored.elements() <= 1 << 30, "fp16 images of ", shape, " are over the limit of 16 GiB");
  pieces = TensorOf<EightHalves>(stored, device);
}

HalfImages to_half_images(const Tensor& planar, const HalfConvPrologue& prologue) {
  require(planar.rank() == 4, "to_half_images: ", planar.shape(), " is not a batch of images");
  return run_prologue(planar, planar.shape(), planar_strides(planar.shape()), prologue);
}

HalfImages to_half_images(const ByteTensor& interleaved, const HalfConvPrologue& prologue) {
  const Shape& own = interleaved.shape();
  require(own.rank() == 4, "to_half_images: ", own, " is not a batch of images");
  return run_prologue(interleaved, {own[0], own[3], own[1], own[2]},
                      {1, static_cast<int>(own[2] * own[3]), static_cast<int>(own[3])}, prologue);
}

Tensor to_planar(const HalfImages& images) {
  require(images.layout == HalfLayout::kPixels, "to_planar: the pixels are in pairs");
  Tensor result(images.shape, images.pieces.device());
  for_each(
      result.device(), images.pieces.elements(),
      PlanarOfPiece{images.pieces.data(), result.data(), PieceGrid::of(images), result.size(1)});
  return result;
}

HalfImages relu_max_pool(const HalfImages& images, int64_t window, int64_t stride) {
  const Shape& shape = images.shape;
  require(images.layout == HalfLayout::kPixels, "relu_max_pool: the pixels are in pairs");
  require(window >= 1 && stride >= 1 && stride <= 1 << 30 &&
              window - stride < std::min(shape[2], shape[3]),
          "relu_max_pool: a window of ", window, " with stride ", stride, " does not fit ", shape);
  const auto pooled = [&](int dim) { return (shape[dim] - window + 2 * stride - 1) / stride; };
  HalfImages result({shape[0], shape[1], pooled(2), pooled(3)}, HalfLayout::kPixels,
                    images.pieces.device());
  for_each(images.pieces.device(), result.pieces.elements(),
           PoolPiece{images.pieces.data(), result.pieces.data(), PieceGrid::of(images),
                     PieceGrid::of(result), static_cast<int>(window), static_cast<int>(stride)});
  return result;
}

}  // namespace onecu
