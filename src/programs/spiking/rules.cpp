#include "programs/spiking/rules.h"

#include <memory>

#include "core/cuda_check.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/integrate_and_fire.h"
#include "graph/nodes/max_pool2d.h"
#include "programs/spiking/conv_fire_pool.h"

namespace onecu {
namespace {

class ConvFirePoolKernel : public Kernel {
 public:
  ConvFirePoolKernel(Conv2d conv, const ValueType& input, const ValueType& output)
      : conv_(std::move(conv)), input_(input), output_(output) {}

  Operand forward(const Call& call) const override {
    const Tensor x = call[0];
    const Tensor y(output_.shape(output_.rows.count(call)), x.device());
    ONECU_CUDA_ONLY(const auto launch =
                        input_.row[0] == 1 ? launch_conv_fire_pool1 : launch_conv_fire_pool2;
                    launch({x.data(), conv_.weight.data(), conv_.bias.data(), y.data(),
                            static_cast<int>(call.samples), static_cast<int>(output_.rows.each),
                            static_cast<int>(input_.rows.each)}));
    return y;
  }

 private:
  Conv2d conv_;
  ValueType input_, output_;
};

bool is_square(Size2d size, int64_t side) { return size.height == side && size.width == side; }

bool has_kernel_for(const Shape& image, const Conv2d& conv, const Pooling& pooling) {
  const Shape& filters = conv.weight.shape();
  const bool is_first = image == Shape{1, 28, 28} && filters == Shape{6, 1, 5, 5};
  const bool is_second = image == Shape{6, 12, 12} && filters == Shape{16, 6, 5, 5};
  return (is_first || is_second) && conv.bias.defined() && is_square(conv.sliding.stride, 1) &&
         is_square(conv.sliding.padding, 0) && is_square(pooling.window, 2) &&
         is_square(pooling.sliding.stride, 2) && is_square(pooling.sliding.padding, 0);
}

}  // namespace

Step conv_fire_pool_rule(const Site& site) {
  const Graph& graph = site.graph;
  const auto* pool = graph.op<MaxPool2dOp>(site.value);
  if (pool == nullptr) return {};
  const int spikes = graph[site.value].inputs[0];
  if (graph.op<IntegrateAndFireOp>(spikes) == nullptr || !site.has_one_reader(spikes)) return {};
  const int sums = graph[spikes].inputs[0];
  const auto* conv = graph.op<Conv2dOp>(sums);
  if (conv == nullptr || !site.has_one_reader(sums)) return {};

  const int image = graph[sums].inputs[0];
  const ValueType input = graph[image].type, output = graph[site.value].type;
  if (site.target.device != Device::kCuda ||
      !has_kernel_for(input.row, conv->layer, pool->pooling)) {
    site.note("conv_fire_pool needs a GPU, and the sizes of the LeNet");
    return {};
  }
  Step step;
  step.kernel = "conv_fire_pool";
  step.nodes = {sums, spikes, site.value};
  step.inputs = {image};
  step.make_kernel = [conv, input, output] {
    return std::make_shared<ConvFirePoolKernel>(conv->layer, input, output);
  };
  return step;
}

}  // namespace onecu
