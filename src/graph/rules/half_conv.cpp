#include "graph/rules/half_conv.h"

#include <cmath>
#include <memory>
#include <vector>

#include "graph/nodes/add_constant.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/channel_affine.h"
#include "graph/nodes/pad2d.h"
#include "graph/nodes/reshape.h"
#include "graph/rules/conv_block.h"
#include "ops/conv2d_half.h"

namespace onecu {
namespace {

// All that planning finds out. Its tensors and ops are the graph's own.
struct HalfConvMatch {
  Tensor filters, bias;
  Sliding sliding;
  HalfConvPrologue prologue;
  std::vector<const Op*> after;  // The ops that the epilogue stands for.
  Activation activation = Activation::kNone;
  HalfConvKernel kernel = HalfConvKernel::kPlain;
  Shape image;  // Of the input, as a batch of one.
  ValueType output{};
  bool takes_half = false, gives_half = false;
};

std::vector<ChannelMap> channel_maps_of(const BatchNormParameters& norm) {
  const std::vector<float> weight = norm.weight.to_vector(), bias = norm.bias.to_vector();
  const std::vector<float> mean = norm.running_mean.to_vector();
  const std::vector<float> variance = norm.running_var.to_vector();
  std::vector<ChannelMap> maps(weight.size());
  for (size_t c = 0; c < maps.size(); ++c) {
    const double scale = weight[c] / std::sqrt(double{variance[c]} + norm.eps);
    maps[c] = {scale, bias[c] - scale * mean[c], 1};
  }
  return maps;
}

HalfConvEpilogue epilogue_of(const HalfConvMatch& match) {
  FoldedChannelMaps folded(match.bias.defined() ? match.bias.to_vector()
                                                : std::vector<float>(match.filters.size(0), 0));
  for (const Op* op : match.after) {
    if (const auto* affine = dynamic_cast<const ChannelAffineOp*>(op)) folded.append(affine->maps);
    if (const auto* norm = dynamic_cast<const BatchNormOp*>(op))
      folded.append(channel_maps_of(norm->layer.parameters));
  }
  return {{}, folded.as_batch_norm(match.filters.device()), match.activation};
}

class HalfConvStepKernel : public Kernel {
 public:
  explicit HalfConvStepKernel(const HalfConvMatch& match)
      : match_(match),
        conv_(match.filters, match.sliding, epilogue_of(match), match.prologue.layout,
              match.kernel) {}

  Operand forward(const Call& call) const override {
    const HalfImages x = input_of(call);
    if (match_.gives_half) return packed_operand<PackedHalfImages>(conv_.forward(x), match_.output);
    return conv_.forward_planar(x).reshape(match_.output.shape(call.samples));
  }

 private:
  HalfImages input_of(const Call& call) const {
    const auto* half = call.operand(0).packed<PackedHalfImages>();
    if (half != nullptr && match_.takes_half) return half->images;
    const auto* pictures = call.operand(0).packed<PackedImageBytes>();
    if (pictures != nullptr) return to_half_images(pictures->bytes, match_.prologue);
    return to_half_images(call[0].reshape(match_.image.resized(0, call.samples)), match_.prologue);
  }

  HalfConvMatch match_;
  HalfConv2d conv_;
};

// Fills in the filters and the prologue. It puts the nodes that it takes in before `step`'s own.
void match_product(const Site& site, const ConvBlock& block, HalfConvMatch& match, Step& step) {
  const Graph& graph = site.graph;
  int source = graph[block.nodes[0]].inputs[0];
  const auto take_if = [&](bool fits) {
    if (!fits || !site.has_one_reader(source)) return false;
    step.nodes.insert(step.nodes.begin(), source);
    source = graph[source].inputs[0];
    return true;
  };
  const auto source_image = [&] {
    const ValueType& type = graph[source].type;
    return type.row.rank() == 3 ? type.shape(1) : Shape{1, type.width(), 1, 1};
  };
  if (block.conv != nullptr) {
    match.filters = block.conv->layer.weight;
    match.bias = block.conv->layer.bias;
    match.sliding = block.conv->layer.sliding;
  } else {
    // A linear layer is a convolution whose filters are as large as the image before the flatten.
    take_if(graph.op<ReshapeOp>(source) != nullptr &&
            graph[graph[source].inputs[0]].type.row.rank() == 3);
    const Linear& layer = block.linear->layer;
    match.filters = layer.weight.reshape(source_image().resized(0, layer.out_features()));
    match.bias = layer.bias;
  }

  const auto* pad = graph.op<Pad2dOp>(source);
  if (take_if(pad != nullptr && pad->is_same_on_all_sides() && pad->before >= 0)) {
    match.sliding.padding.height += pad->before;
    match.sliding.padding.width += pad->before;
  }
  match.takes_half = comes_in_half(site, source);
  if (!match.takes_half)
    match.prologue.layout = HalfConv2d::best_layout(match.filters.size(1), match.sliding);
  const auto* crop = graph.op<Pad2dOp>(source);
  if (take_if(crop != nullptr && crop->is_same_on_all_sides() && crop->before < 0))
    match.prologue.margin = -crop->before;
  const auto* constant = graph.op<AddConstantOp>(source);
  if (take_if(constant != nullptr && constant->addend.rank() == 4))
    match.prologue.addend = constant->addend;
  match.image = source_image();
  step.inputs = {source};
}

}  // namespace

Step half_conv_rule(const Site& site) {
  if (site.target.options.precision != Precision::kFp16) return {};
  const ConvBlock block = ConvBlock::ending_at(site, site.value);
  if (!block.found()) return {};

  Step step;
  step.nodes = block.nodes;
  step.kernel = "half_conv2d";
  step.precision = Precision::kFp16;
  HalfConvMatch match;
  match_product(site, block, match, step);
  for (size_t i = 1; i < block.nodes.size(); ++i)
    match.after.push_back(site.graph[block.nodes[i]].op.get());
  match.activation = block.activation;
  match.output = site.graph[site.value].type;
  match.gives_half = site.is_only_taken_as(kHalfImagesForm);
  if (match.takes_half) step.takes = kHalfImagesForm;

  if (site.target.tier() == PointKernel::kWgmma) {
    step.tier = PointKernel::kWgmma;
    match.kernel = HalfConvKernel::kWgmma;
  } else if (precision_of(site.target.tier()) == Precision::kFp16) {
    step.tier = PointKernel::kWmma;
    match.kernel = HalfConvKernel::kWmma;
  } else {
    site.note("without tensor cores it runs as its plain twin, which is slower than fp32");
  }
  step.make_kernel = [match] { return std::make_shared<HalfConvStepKernel>(match); };
  return step;
}

}  // namespace onecu
