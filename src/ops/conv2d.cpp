#include "ops/conv2d.h"

#include <algorithm>

#include "backends/cpu/implicit_gemm.h"
#include "backends/cuda/gemm/implicit_gemm.h"
#include "backends/for_each.h"
#include "ops/sum.h"

namespace onecu {
namespace {

// One of a convolution's two directions in the plane.
struct ConvDirection {
  int input, filter, output, stride, padding;

  // The inputs `first`, `first` + stride, ... meet only every stride-th tap, so the gradient at
  // them is a convolution of stride 1.
  struct Phase {
    int inputs, first_tap, taps, first_output;
  };
  Phase phase(int first) const {
    const int tap = (first + padding) % stride;
    return {static_cast<int>(ceil_div(input - first, stride)), std::min(tap, filter - 1),
            static_cast<int>(ceil_div(filter - tap, stride)), (first + padding) / stride};
  }
};

struct ConvSizes {
  ConvSizes(const Shape& images, const Shape& filters, const Sliding& sliding)
      : result(conv2d_shape(images, filters, sliding)),
        batch(images[0]),
        in(images[1]),
        out(filters[0]) {
    const auto direction = [&](int dim, int64_t stride, int64_t padding) {
      // A stride past the padded image does what one of just that size does.
      stride = std::min(stride, images[dim] + 2 * padding);
      return ConvDirection{static_cast<int>(images[dim]), static_cast<int>(filters[dim]),
                           static_cast<int>(result[dim]), static_cast<int>(stride),
                           static_cast<int>(padding)};
    };
    y = direction(2, sliding.stride.height, sliding.padding.height);
    x = direction(3, sliding.stride.width, sliding.padding.width);
  }

  int input_plane() const { return y.input * x.input; }
  int filter_plane() const { return y.filter * x.filter; }
  int output_plane() const { return y.output * x.output; }

  // Every output pixel of the batch, and its steps in the input and in the output.
  Axis pixels() const { return axis(batch, y.output, x.output); }
  Steps pixel_steps() const { return {in * input_plane(), y.stride, x.stride}; }
  Steps output_steps() const { return {out * output_plane(), x.output, 1}; }
  // Every weight of a filter, and its steps in the input and in the filter.
  Axis taps() const { return axis(in, y.filter, x.filter); }
  Steps tap_steps() const { return {input_plane(), 1, 1}; }
  Steps filter_steps() const { return {filter_plane(), x.filter, 1}; }

  WindowOperand images(const Tensor& input, Steps depth, Steps columns) const {
    return {input.data(), y.input, x.input, -y.padding, -x.padding, depth, columns};
  }

  void require_gradient(const Tensor& dy) const {
    require(dy.shape() == result, "conv2d: gradient ", dy.shape(), " does not match ", result);
  }

  static Axis axis(int planes, int height, int width) {
    return {planes * height * width, Divisor(height), Divisor(width)};
  }

  Shape result;
  int batch, in, out;
  ConvDirection y{}, x{};
};

void implicit_gemm(Device device, const ImplicitGemmArgs& args) {
  if (args.columns.count == 0) return;
  if (device == Device::kCpu) {
    cpu::implicit_gemm(args);
  } else {
    ONECU_CUDA_ONLY(cuda::implicit_gemm(args));
  }
}

// Adds up the runs of a forward pass, and gives them the ending that the kernel left out.
struct FinishConvRuns {
  ImplicitGemmArgs args;
  const float* parts;
  Axis elements;  // As (image, filter, pixel).

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    double total = 0;
    for (int64_t run = 0; run < args.runs; ++run) total += parts[run * elements.count + i];
    args.out.data[i] = args.finish(elements.split(i).y, static_cast<float>(total));
  }
};

}  // namespace

Shape conv2d_shape(const Shape& images, const Shape& filters, const Sliding& sliding) {
  const Size2d padded = padded_size("conv2d", images, sliding);
  require_indexable("conv2d", filters);
  require(filters.rank() == 4 && filters.elements() > 0,
          "conv2d: weight must be [out, in, height, width], not ", filters);
  require(images[1] == filters[1], "conv2d: input has ", images[1], " channels, weight expects ",
          filters[1]);
  require(filters[2] <= padded.height && filters[3] <= padded.width, "conv2d: a filter of ",
          Size2d{filters[2], filters[3]}, " does not fit in an image of ", padded);
  const Shape result{images[0], filters[0],
                     (padded.height - filters[2]) / sliding.stride.height + 1,
                     (padded.width - filters[3]) / sliding.stride.width + 1};
  require_indexable("conv2d", result);
  return result;
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Sliding& sliding,
              Activation then) {
  const ConvSizes sizes(x.shape(), weight.shape(), sliding);
  require_same_device("conv2d", x, weight);
  if (bias.defined()) {
    require_same_device("conv2d", x, bias);
    require(bias.shape() == Shape{sizes.out}, "conv2d: bias ", bias.shape(),
            " does not suit weight ", weight.shape());
  }
  Tensor y(sizes.result, x.device());
  ImplicitGemmArgs args{sizes.out,
                        sizes.pixels(),
                        sizes.taps(),
                        {weight.data(), sizes.taps().count, sizes.filter_steps()},
                        sizes.images(x, sizes.tap_steps(), sizes.pixel_steps()),
                        {y.data(), sizes.output_plane(), sizes.output_steps()},
                        bias.data(),
                        then};
  // A longer fp32 sum of terms of one sign drifts by more than 1e-5.
  constexpr int64_t kLongestRun = 1024;
  constexpr int64_t kMostRuns = 1024;
  if (args.depth.count <= kLongestRun) {
    implicit_gemm(x.device(), args);
    return y;
  }
  const int64_t wanted = std::min(ceil_div(args.depth.count, kLongestRun), kMostRuns);
  args.run_depth = round_up(ceil_div(args.depth.count, wanted), 32);
  args.runs = ceil_div(args.depth.count, args.run_depth);
  const Tensor parts({args.runs, y.elements()}, x.device());
  const FinishConvRuns finish{args, parts.data(),
                              ConvSizes::axis(sizes.batch, sizes.out, sizes.output_plane())};
  args.out.data = parts.data();
  args.bias = nullptr;
  args.activation = Activation::kNone;
  implicit_gemm(x.device(), args);
  for_each(x.device(), y.elements(), finish);
  return y;
}

Tensor conv2d_backward_input(const Shape& images, const Tensor& weight, const Tensor& dy,
                             const Sliding& sliding) {
  const ConvSizes sizes(images, weight.shape(), sliding);
  require_same_device("conv2d", dy, weight);
  sizes.require_gradient(dy);
  const ConvDirection& y = sizes.y;
  const ConvDirection& x = sizes.x;
  Tensor dx(images, dy.device());
  for (int top = 0; top < std::min(y.stride, y.input); ++top) {
    for (int left = 0; left < std::min(x.stride, x.input); ++left) {
      const ConvDirection::Phase down = y.phase(top);
      const ConvDirection::Phase across = x.phase(left);
      implicit_gemm(dy.device(),
                    {sizes.in,
                     ConvSizes::axis(sizes.batch, down.inputs, across.inputs),
                     ConvSizes::axis(sizes.out, down.taps, across.taps),
                     {weight.data() + down.first_tap * x.filter + across.first_tap,
                      sizes.filter_plane(),
                      {sizes.taps().count, y.stride * x.filter, x.stride}},
                     {dy.data(),
                      y.output,
                      x.output,
                      down.first_output,
                      across.first_output,
                      {sizes.output_plane(), -1, -1},
                      {sizes.out * sizes.output_plane(), 1, 1}},
                     {dx.data() + top * x.input + left,
                      sizes.input_plane(),
                      {sizes.in * sizes.input_plane(), y.stride * x.input, x.stride}}});
    }
  }
  return dx;
}

void conv2d_backward_weight(const Tensor& x, const Tensor& dy, const Sliding& sliding,
                            const Tensor& gradient) {
  const ConvSizes sizes(x.shape(), gradient.shape(), sliding);
  require_same_device("conv2d", x, dy);
  require_same_device("conv2d", x, gradient);
  sizes.require_gradient(dy);
  // One long fp32 sum would lose accuracy and leave most of the device idle, so the pixels are cut
  // into runs, whose results are added in float64.
  constexpr int64_t kShortestRun = 256;
  constexpr int64_t kMostRuns = 256;
  constexpr int64_t kEnoughResults = 4 << 20;
  const int64_t pixels = sizes.pixels().count;
  const int64_t wanted = std::min(ceil_div(kEnoughResults, gradient.elements()), kMostRuns);
  const int64_t run_depth = std::max(round_up(ceil_div(pixels, wanted), 32), kShortestRun);
  const int64_t runs = std::max<int64_t>(ceil_div(pixels, run_depth), 1);
  const Tensor parts = runs == 1 ? gradient : Tensor({runs, gradient.elements()}, x.device());
  implicit_gemm(x.device(), {sizes.out,
                             sizes.taps(),
                             sizes.pixels(),
                             {dy.data(), sizes.output_plane(), sizes.output_steps()},
                             sizes.images(x, sizes.pixel_steps(), sizes.tap_steps()),
                             {parts.data(), sizes.taps().count, sizes.filter_steps()},
                             nullptr,
                             Activation::kNone,
                             static_cast<int>(runs),
                             static_cast<int>(run_depth)});
  if (runs > 1) sum_into(gradient.flatten(), parts, 0);
}

void conv2d_backward_bias(const Tensor& dy, const Tensor& gradient) {
  require(dy.rank() == 4, "conv2d: gradient ", dy.shape(), " is not of images");
  sum_into(gradient, sum(dy.reshape({dy.size(0), dy.size(1), dy.size(2) * dy.size(3)}), 2), 0);
}

}  // namespace onecu
