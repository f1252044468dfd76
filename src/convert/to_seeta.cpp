#include "convert/to_seeta.h"

#include <deque>
#include <utility>
#include <vector>

#include "graph/nodes/add_constant.h"
#include "graph/nodes/batch_norm.h"
#include "graph/nodes/conv2d.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/pad2d.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/reshape.h"
#include "graph/plan.h"

namespace onecu {
namespace {

class SeetaChainWriter {
 public:
  SeetaChainWriter(const Graph& graph, SeetaModel& model) : graph_(graph), model_(model) {
    int value = graph.output("features");
    for (; graph[value].op; value = graph[value].inputs[0]) chain_.push_front(value);
    const Shape image = one_image("a SeetaFace model", graph[value].type);
    model.channels = static_cast<int32_t>(image[1]);
    model.height = static_cast<int32_t>(image[2]);
    model.width = static_cast<int32_t>(image[3]);
    model.feature_size = static_cast<int32_t>(graph.output_width("features"));
  }

  void write() {
    while (!chain_.empty()) {
      const int value = chain_.front();
      require(write_next(), "a SeetaFace model cannot hold the layer ", node_name(graph_, value));
    }
  }

 private:
  // Removes the next node from the chain, if its op is of that class.
  template <class Kind>
  const Kind* take() {
    const Kind* op = chain_.empty() ? nullptr : graph_.op<Kind>(chain_.front());
    if (op != nullptr) chain_.pop_front();
    return op;
  }

  bool write_next() {
    const ValueType& type = graph_[chain_.front()].type;
    if (const auto* conv = take<Conv2dOp>()) return write_conv(conv->layer);
    if (const auto* dense = take<LinearOp>()) {
      const Tensor& weight = dense->layer.weight;
      write_product(SeetaOp::kInnerProduct, dense->affine(), {weight.size(0), weight.size(1), 1, 1},
                    0);
      return true;
    }
    if (take<ReluOp>() != nullptr) return write_relu(type);
    if (const auto* pad = take<Pad2dOp>()) {
      append(SeetaOp::kPad).pad = static_cast<int32_t>(pad->before);
      return pad->is_same_on_all_sides();
    }
    if (const auto* constant = take<AddConstantOp>()) {
      append(SeetaOp::kAdd, {constant->addend.to(Device::kCpu)});
      return constant->addend.rank() == 4;
    }
    return take<ReshapeOp>() != nullptr && type.row.rank() == 1 && is_before_linear_or_end();
  }

  // InnerProduct flattens its own input, and so does the end of the model.
  bool is_before_linear_or_end() const {
    return chain_.empty() || graph_.op<LinearOp>(chain_.front()) != nullptr;
  }

  bool write_conv(const Conv2d& conv) {
    const Size2d stride = conv.sliding.stride, padding = conv.sliding.padding;
    if (padding.height > 0) append(SeetaOp::kPad).pad = static_cast<int32_t>(padding.height);
    const Shape& filters = conv.weight.shape();
    write_product(SeetaOp::kConv,
                  {conv.weight.reshape({filters[0], filters.product(1, 4)}),
                   conv.bias.defined() ? conv.bias : zeros({filters[0]}, graph_.device())},
                  filters, stride.height);
    return stride.height == stride.width && padding.height == padding.width;
  }

  void write_product(SeetaOp op, Affine affine, const Shape& blob, int64_t stride) {
    if (const auto* norm = take<BatchNormOp>())
      affine = fold_batch_norm(affine, norm->layer.parameters);
    append(op, {affine.weight.to(Device::kCpu).reshape(blob)}).stride =
        static_cast<int32_t>(stride);
    append(SeetaOp::kAdd, {affine.bias.to(Device::kCpu).reshape({1, blob[0], 1, 1})});
  }

  // MaxPooling starts at 0, so it is the ReLU too.
  bool write_relu(const ValueType& type) {
    const auto* pool = take<MaxPool2dOp>();
    SeetaLayer& layer = append(SeetaOp::kMaxPool);
    layer.window = layer.stride = 1;
    if (pool == nullptr) return true;
    layer.window = static_cast<int32_t>(pool->pooling.window.height);
    layer.stride = static_cast<int32_t>(pool->pooling.sliding.stride.height);
    return pool->pools_as_caffe(type);
  }

  SeetaLayer& append(SeetaOp op, std::vector<Tensor> blobs = {}) {
    model_.layers.emplace_back();
    SeetaLayer& layer = model_.layers.back();
    layer.op = op;
    layer.inputs = {model_.output++};
    layer.blobs = std::move(blobs);
    return layer;
  }

  const Graph& graph_;
  SeetaModel& model_;
  std::deque<int> chain_;  // The nodes that are still to be written.
};

}  // namespace

SeetaModel to_seeta(const Graph& network) {
  const Graph graph = network.for_inference();
  SeetaModel model;
  SeetaChainWriter(graph, model).write();
  return model;
}

}  // namespace onecu
