#include "ops/conv2d_half.h"

#include <algorithm>

#include "backends/cuda/gemm/conv2d_half.h"
#include "backends/for_each.h"
#include "ops/conv2d.h"

namespace onecu {
namespace {

// See HalfWeights.
struct PackFilterPiece {
  const float* weight;
  EightHalves* packed;
  int filters, channels, height, width;
  int stored_filters, stored_width, pieces;
  bool paired;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t row = index / kPiecesPerKTile, filter = row % stored_filters;
    const int64_t depth = row / stored_filters * kPiecesPerKTile + index % kPiecesPerKTile;
    const int64_t y = depth / pieces / stored_width, stored_x = depth / pieces % stored_width;
    float values[8];
    for (int i = 0; i < 8; ++i) {
      const int64_t x = paired ? 2 * stored_x + i / 4 : stored_x;
      const int64_t c = paired ? i % 4 : depth % pieces * 8 + i;
      const bool real = filter < filters && c < channels && y < height && x < width;
      values[i] = real ? weight[((filter * channels + c) * height + y) * width + x] : 0;
    }
    packed[index] = EightHalves::rounded(values);
  }
};

struct FoldEpilogue {
  const float *bias, *weight, *offset, *mean, *variance;
  float eps;
  float *scale, *shift;
  int64_t filters;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    scale[i] = i < filters ? 1.0F : 0.0F;
    shift[i] = i < filters && bias != nullptr ? bias[i] : 0.0F;
    if (i >= filters || weight == nullptr) return;
    scale[i] = weight[i] / sqrtf(variance[i] + eps);
    shift[i] = (shift[i] - mean[i]) * scale[i] + offset[i];
  }
};

struct PlainHalfConv {
  HalfConvArgs args;

  ONECU_HOST_DEVICE void operator()(int64_t index) const {
    const int row = static_cast<int>(index / args.epilogue.out_pieces);
    const int out_piece = static_cast<int>(index % args.epilogue.out_pieces);
    const Im2colLoader::Row window = args.input.row(row);
    float accumulators[8] = {};
    for (int piece = 0; piece < args.weights.k_tiles * kPiecesPerKTile; ++piece) {
      const Im2colLoader::Cursor tap = args.input.cursor(piece);
      if (!args.input.has(window, tap)) continue;
      const EightHalves x = *args.input.address(window, tap);
      for (int filter = 0; filter < 8; ++filter) {
        const EightHalves w = *args.weights.at(piece / kPiecesPerKTile, 8 * out_piece + filter,
                                               piece % kPiecesPerKTile);
        for (int i = 0; i < 8; ++i) accumulators[filter] += x[i] * w[i];
      }
    }
    args.epilogue.store(row, out_piece, accumulators);
  }
};

HalfConvKernel choose_half_conv_kernel(HalfConvKernel request, Device device) {
  require_usable(device);
  std::string names;
  for (const HalfConvKernel kernel : available_half_conv_kernels(device)) {
    if (request == HalfConvKernel::kAuto || request == kernel) return kernel;
    names += concat(" ", to_string(kernel));
  }
  fail("the ", to_string(request), " convolution is not available here; available:", names);
}

Tensor fold_epilogue(const HalfConvEpilogue& epilogue, int64_t filters, Device device) {
  require(!epilogue.bias.defined() ||
              (epilogue.bias.shape() == Shape{filters} && epilogue.bias.device() == device),
          "conv2d_half: the bias is not [", filters, "] on ", to_string(device));
  const BatchNormParameters& norm = epilogue.norm;
  if (norm.weight.defined()) norm.require_input(filters, device);
  Tensor folded({2, round_up(filters, 8)}, device);
  for_each(device, folded.size(1),
           FoldEpilogue{epilogue.bias.data(), norm.weight.data(), norm.bias.data(),
                        norm.running_mean.data(), norm.running_var.data(), norm.eps, folded.data(),
                        folded.data() + folded.size(1), filters});
  return folded;
}

int pixels_per_piece(HalfLayout layout) { return layout == HalfLayout::kPairs ? 2 : 1; }

}  // namespace

const char* to_string(HalfConvKernel kernel) {
  const char* const names[] = {"auto", "wgmma", "wmma", "plain"};
  return names[static_cast<int>(kernel)];
}

std::vector<HalfConvKernel> available_half_conv_kernels(Device device) {
  if (device == Device::kCpu) return {HalfConvKernel::kPlain};
  std::vector<HalfConvKernel> kernels;
  if (gpu_info().code_has_wgmma) kernels.push_back(HalfConvKernel::kWgmma);
  if (gpu_info().code_capability >= 70) kernels.push_back(HalfConvKernel::kWmma);
  if (gpu_info().usable) kernels.push_back(HalfConvKernel::kPlain);
  return kernels;
}

HalfConv2d::HalfConv2d(const Tensor& weight, const Sliding& sliding,
                       const HalfConvEpilogue& epilogue, HalfLayout layout, HalfConvKernel kernel)
    : filter_shape_(weight.shape()),
      sliding_(sliding),
      activation_(epilogue.activation),
      layout_(layout),
      kernel_(choose_half_conv_kernel(kernel, weight.device())) {
  require(weight.rank() == 4 && weight.elements() > 0, "conv2d_half: weight ", weight.shape(),
          " is not [filters, channels, height, width]");
  require(layout == HalfLayout::kPixels || layout == best_layout(weight.size(1), sliding),
          "conv2d_half: pairs of pixels need up to 4 channels, and an even stride and padding");
  const auto size = [&](int dim) { return static_cast<int>(weight.size(dim)); };
  const int64_t stored_width = ceil_div(size(3), pixels_per_piece(layout));
  const int64_t pieces = ceil_div(size(1), 8);
  const Shape stored{ceil_div(size(2) * stored_width * pieces, kPiecesPerKTile),
                     round_up(size(0), 8), kPiecesPerKTile};
  require(stored.elements() <= 1 << 30, "conv2d_half: weight ", weight.shape(), " is too large");
  weights_ = TensorOf<EightHalves>(stored, weight.device());
  for_each(weight.device(), stored.elements(),
           PackFilterPiece{weight.data(), weights_.data(), size(0), size(1), size(2), size(3),
                           static_cast<int>(stored[1]), static_cast<int>(stored_width),
                           static_cast<int>(pieces), layout == HalfLayout::kPairs});
  scale_and_shift_ = fold_epilogue(epilogue, size(0), weight.device());
}

HalfLayout HalfConv2d::best_layout(int64_t channels, const Sliding& sliding) {
  const bool pairs =
      channels <= 4 && sliding.stride.width % 2 == 0 && sliding.padding.width % 2 == 0;
  return pairs ? HalfLayout::kPairs : HalfLayout::kPixels;
}

HalfImages HalfConv2d::forward(const HalfImages& x) const {
  HalfImages y(output_shape(x), HalfLayout::kPixels, weights_.device());
  run(x, y.shape, y.pieces.data(), nullptr);
  return y;
}

Tensor HalfConv2d::forward_planar(const HalfImages& x) const {
  Tensor y(output_shape(x), weights_.device());
  run(x, y.shape(), nullptr, y.data());
  return y;
}

Shape HalfConv2d::output_shape(const HalfImages& x) const {
  require_same_device("conv2d_half", x.pieces, weights_);
  require(x.layout == layout_, "conv2d_half: the input is not in the layout that was prepared for");
  return conv2d_shape(x.shape, filter_shape_, sliding_);
}

void HalfConv2d::run(const HalfImages& x, const Shape& out, EightHalves* output,
                     float* planar_output) const {
  if (out.elements() == 0) return;
  const int pixels = pixels_per_piece(layout_);
  Im2colLoader input{};
  input.input = x.pieces.data();
  input.rows = out[0] * out[2] * out[3];
  input.height = x.pieces.size(1);
  input.width = x.pieces.size(2);
  input.pieces = x.pieces.size(3);
  input.filter_height = filter_shape_[2];
  input.filter_width = ceil_div(filter_shape_[3], pixels);
  input.stride_y = sliding_.stride.height;
  input.stride_x = sliding_.stride.width / pixels;
  input.pad_y = sliding_.padding.height;
  input.pad_x = sliding_.padding.width / pixels;
  input.out_height = out[2];
  input.out_width = out[3];
  input.k_tile_length = input.cursor(kPiecesPerKTile);

  ImageEpilogue epilogue{};
  epilogue.rows = input.rows;
  epilogue.filters = out[1];
  epilogue.out_pieces = ceil_div(out[1], 8);
  epilogue.plane = out[2] * out[3];
  epilogue.scale = reinterpret_cast<const EightFloats*>(scale_and_shift_.data());
  epilogue.shift = epilogue.scale + epilogue.out_pieces;
  epilogue.activation = activation_;
  epilogue.output = output;
  epilogue.planar_output = planar_output;

  const HalfWeights weights{weights_.data(), static_cast<int>(weights_.size(1)),
                            static_cast<int>(weights_.size(0))};
  const HalfConvArgs args{input, weights, epilogue};
  if (kernel_ == HalfConvKernel::kPlain) {
    for_each(weights_.device(), int64_t{input.rows} * epilogue.out_pieces, PlainHalfConv{args});
  } else {
    ONECU_CUDA_ONLY(kernel_ == HalfConvKernel::kWgmma ? cuda::conv2d_half_wgmma(args)
                                                      : cuda::conv2d_half_wmma(args));
  }
}

Tensor conv2d_half(const Tensor& x, const Tensor& weight, const Sliding& sliding,
                   const HalfConvEpilogue& epilogue, HalfConvKernel kernel) {
  HalfConvPrologue prologue;
  prologue.layout = HalfConv2d::best_layout(weight.size(1), sliding);
  const HalfConv2d conv(weight, sliding, epilogue, prologue.layout, kernel);
  return conv.forward_planar(to_half_images(x, prologue));
}

}  // namespace onecu
