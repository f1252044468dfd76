#include "cli/dump_images.h"

#include <cstdlib>
#include <memory>

#include "io/open_weights.h"
#include "layers/conv2d.h"
#include "layers/max_pool2d.h"
#include "ops/conv2d_half.h"
#include "ops/relu.h"

namespace onecu {
namespace {

// As in PyTorch, one number stands for both.
Size2d size_flag(const Arguments& arguments, const char* name, Size2d fallback, int64_t least) {
  if (!arguments.has(name)) return fallback;
  const std::vector<std::string>& words = arguments.texts(name);
  const auto number = [&](const std::string& word) -> int64_t {
    char* end = nullptr;
    const int64_t value = std::strtoll(word.c_str(), &end, 10);
    require(
        words.size() <= 2 && !word.empty() && *end == '\0' && value >= least && value <= kMaxWidth,
        name, " takes one or two whole numbers from ", least, " to ", kMaxWidth);
    return value;
  };
  return {number(words.front()), number(words.back())};
}

Sliding sliding_flags(const Arguments& arguments, Size2d usual_stride) {
  return {size_flag(arguments, "--stride", usual_stride, 1),
          size_flag(arguments, "--padding", {0, 0}, 0)};
}

// The flag is needed only where the weights' format keeps no shapes.
Shape dumped_filter_shape(const Weights& weights, const std::string& prefix,
                          const Arguments& arguments) {
  const StoredTensor stored = weights.read(prefix + ".weight");
  const std::vector<int64_t>& shape = stored.shape;
  if (shape.size() == 4) return {shape[0], shape[1], shape[2], shape[3]};
  require(arguments.has("--kernel-size"), weights.origin(), ": tensor ", prefix,
          ".weight is not stored with four dimensions, so --kernel-size is needed");
  const Size2d size = size_flag(arguments, "--kernel-size", {}, 1);
  const int64_t out = common_length(weights, {prefix + ".bias"});
  const auto count = static_cast<int64_t>(stored.values.size());
  return {out, ceil_div(count, out * size.height * size.width), size.height, size.width};
}

// Runs `step` on a copy of `layer` that has gradients, and records what the step wrote.
template <class Layer, class Step>
void dump_backward(Layer layer, const Recorder& record, const Step& step) {
  ParameterList list;
  layer.list_parameters(list, "");
  const ParameterSet parameters(list);
  record.gradient("", "input", step(layer));
  for (const ParameterSet::Entry& entry : parameters.entries()) {
    const char* name = entry.name.c_str() + 1;  // Past the dot.
    entry.gradient.defined() ? record.gradient("", name, entry.gradient)
                             : record("", name, entry.value);
  }
}

// kAuto stands for fp32. Without tensor cores, fp16 is slow, and runs only if it is asked for.
HalfConvKernel dumped_half_kernel(const Arguments& arguments, Device device) {
  const std::string name = arguments.text_or("--kernel", "auto");
  const std::string precision = arguments.text_or("--precision", "");
  if (name == "fma") require(device == Device::kCuda, "the fma kernel needs a GPU");
  if (name == "fma" || (name == "auto" && precision == "fp32")) return HalfConvKernel::kAuto;
  require(precision != "fp32", "--kernel ", name, " does not go with --precision fp32");
  for (const HalfConvKernel kernel : available_half_conv_kernels(device)) {
    if (name != "auto" && name != to_string(kernel)) continue;
    return kernel == HalfConvKernel::kPlain && precision.empty() ? HalfConvKernel::kAuto : kernel;
  }
  fail("conv2d has no ", name, " kernel for this build and device");
}

// The convolution alone, and with its BatchNorm and a ReLU in the same kernel.
DumpTarget fused_conv2d_target(const Conv2d& conv, const std::shared_ptr<BatchNorm2d>& norm,
                               HalfConvKernel kernel) {
  const Device device = conv.weight.device();
  const auto run = [=](const DumpInput& input, const DumpOutput& output) {
    const Tensor x = input.values.to(device);
    const auto half = [&](const BatchNormParameters& parameters, Activation then) {
      return conv2d_half(x, conv.weight, conv.sliding, {conv.bias, parameters, then}, kernel);
    };
    const bool in_fp32 = kernel == HalfConvKernel::kAuto;
    output.record("", "output", in_fp32 ? conv.forward(x) : half({}, Activation::kNone));
    if (!norm) return;
    output.record("bn_relu", "output",
                  in_fp32 ? conv.fused_with(*norm).forward(x, Activation::kRelu)
                          : half(norm->parameters, Activation::kRelu));
  };
  if (kernel != HalfConvKernel::kAuto)
    return {run, 0, "fused", to_string(kernel), Precision::kFp16};
  return {run, 0, "fused", device == Device::kCuda ? "fma" : "cpu"};
}

DumpTarget conv2d_target(const Arguments& arguments, const RunOptions& options) {
  const std::string& prefix = arguments.text("--prefix");
  const auto weights = open_weights(arguments.text("--weights"));
  const Device device = options.device();
  const Conv2d conv(*weights, prefix, device, dumped_filter_shape(*weights, prefix, arguments),
                    sliding_flags(arguments, {1, 1}));
  std::shared_ptr<BatchNorm2d> norm;
  if (weights->contains(prefix + ".bn.weight")) {
    norm = std::make_shared<BatchNorm2d>(*weights, prefix + ".bn", device, conv.weight.size(0));
  }
  if (options.fused())
    return fused_conv2d_target(conv, norm, dumped_half_kernel(arguments, device));
  return {[=](const DumpInput& input, const DumpOutput& output) {
    const Tensor x = input.values.to(device);
    const Tensor y = output.record("", "output", conv.forward(x));
    if (norm) output.record("bn_relu", "output", relu(norm->forward(y)));
    if (!input.gradient.defined()) return;
    dump_backward(conv, output.record, [&](const Conv2d& layer) {
      return layer.backward(x, input.gradient.to(device));
    });
  }};
}

DumpTarget max_pool2d_target(const Arguments& arguments, Device device) {
  require(arguments.has("--kernel-size"), "maxpool2d needs --kernel-size");
  const Size2d window = size_flag(arguments, "--kernel-size", {}, 1);
  const MaxPool2d pool({window, sliding_flags(arguments, window),
                        arguments.has("--ceil-mode") ? Rounding::kCeil : Rounding::kFloor});
  return {[=](const DumpInput& input, const DumpOutput& output) {
    const PooledImages pooled = pool.forward(input.values.to(device));
    output.record("", "output", pooled.y);
    if (!input.gradient.defined()) return;
    output.record.gradient("", "input", pool.backward(pooled, input.gradient.to(device)));
  }};
}

DumpTarget batch_norm2d_target(const Arguments& arguments, Device device) {
  const std::string& prefix = arguments.text("--prefix");
  const BatchNorm2d norm(*open_weights(arguments.text("--weights")), prefix, device);
  return {[=](const DumpInput& input, const DumpOutput& output) {
    padded_size("batch_norm2d", input.values.shape(), {});
    const Tensor x = input.values.to(device);
    output.record("", "output", norm.forward(x));
    if (!input.gradient.defined()) return;
    dump_backward(norm, output.record, [&](const BatchNorm2d& layer) {
      const NormalizedBatch batch = layer.forward_training(x);
      output.record("training", "output", batch.y);
      return layer.backward(batch, input.gradient.to(device));
    });
  }};
}

}  // namespace

DumpTarget image_layer_target(const std::string& name, const Arguments& arguments,
                              const RunOptions& options) {
  if (name == "maxpool2d") return max_pool2d_target(arguments, options.device());
  arguments.forbid({"--ceil-mode"}, name);
  if (name == "conv2d") return conv2d_target(arguments, options);
  arguments.forbid({"--kernel-size", "--stride", "--padding"}, name);
  return batch_norm2d_target(arguments, options.device());
}

}  // namespace onecu
