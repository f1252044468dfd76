// The patterns of the rules for images in fp16, and the form in which their steps pass images on.
#pragma once

#include <utility>
#include <vector>

#include "graph/nodes/conv2d.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/plan.h"
#include "ops/images/half_images.h"

namespace onecu {

constexpr const char* kHalfImagesForm = "HalfImages";

// In HalfLayout::kPixels. A value whose rows are vectors is held as images of one pixel.
struct PackedHalfImages : PackedValue {
  PackedHalfImages(HalfImages packed, const ValueType& own)
      : images(std::move(packed)), type(own) {}
  Tensor unpack() const override { return to_planar(images).reshape(type.shape(images.shape[0])); }

  HalfImages images;
  ValueType type;
};

// A convolution or a per-sample linear layer, then any BatchNorms and channel maps, and perhaps a
// ReLU. Nothing outside it reads the values inside it.
struct ConvBlock {
  static ConvBlock ending_at(const Site& site, int value);
  bool found() const { return !nodes.empty(); }

  const Conv2dOp* conv = nullptr;  // One of these two is the first node.
  const LinearOp* linear = nullptr;
  Activation activation = Activation::kNone;
  std::vector<int> nodes;
};

// A max-pooling with a ReLU after it, or one whose input a ReLU has made.
struct PoolBlock {
  static PoolBlock ending_at(const Site& site, int value);
  bool found() const { return pool != nullptr; }

  const MaxPool2dOp* pool = nullptr;
  int input = -1;
  std::vector<int> nodes;
};

// Whether `value` will be in fp16 if its one reader takes it so. Its own step is not planned yet.
bool comes_in_half(const Site& site, int value);

}  // namespace onecu
