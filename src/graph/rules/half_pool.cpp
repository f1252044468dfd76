#include "graph/rules/half_pool.h"

#include <memory>

#include "graph/rules/conv_block.h"

namespace onecu {
namespace {

class HalfPoolKernel : public Kernel {
 public:
  HalfPoolKernel(const Pooling& pooling, const ValueType& output)
      : window_(pooling.window.height), stride_(pooling.sliding.stride.height), output_(output) {}

  Operand forward(const Call& call) const override {
    const auto* half = call.operand(0).packed<PackedHalfImages>();
    const HalfImages x = half != nullptr ? half->images : to_half_images(call[0]);
    return packed_operand<PackedHalfImages>(relu_max_pool(x, window_, stride_), output_);
  }

 private:
  int64_t window_, stride_;
  ValueType output_;
};

}  // namespace

Step half_pool_rule(const Site& site) {
  if (site.target.options.precision != Precision::kFp16) return {};
  const PoolBlock block = PoolBlock::ending_at(site, site.value);
  if (!block.found() || !comes_in_half(site, block.input)) return {};
  if (!block.pool->pools_as_caffe(site.graph[block.input].type)) {
    site.note("half_max_pool2d needs square windows that cover the image, with no padding");
    return {};
  }
  Step step;
  step.nodes = block.nodes;
  step.inputs = {block.input};
  step.kernel = "half_max_pool2d";
  step.precision = Precision::kFp16;
  step.takes = kHalfImagesForm;
  step.make_kernel = [pooling = block.pool->pooling, output = site.graph[site.value].type] {
    return std::make_shared<HalfPoolKernel>(pooling, output);
  };
  return step;
}

}  // namespace onecu
