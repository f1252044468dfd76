#include "graph/rules/conv_block.h"

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/channel_affine.h"
#include "graph/nodes/relu.h"

namespace onecu {

ConvBlock ConvBlock::ending_at(const Site& site, int value) {
  const Graph& graph = site.graph;
  if (!graph[value].type.per_sample()) return {};
  ConvBlock block;
  const auto take = [&] {
    block.nodes.insert(block.nodes.begin(), value);
    value = graph[value].inputs[0];
    return site.has_one_reader(value);
  };
  if (graph.op<ReluOp>(value) != nullptr) {
    block.activation = Activation::kRelu;
    if (!take()) return {};
  }
  while (graph.op<ChannelAffineOp>(value) != nullptr || graph.op<BatchNormOp>(value) != nullptr) {
    if (!take()) return {};
  }
  block.conv = graph.op<Conv2dOp>(value);
  block.linear = graph.op<LinearOp>(value);
  if (block.conv == nullptr && block.linear == nullptr) return {};
  take();
  return block;
}

PoolBlock PoolBlock::ending_at(const Site& site, int value) {
  const Graph& graph = site.graph;
  const bool ends_in_relu = graph.op<ReluOp>(value) != nullptr;
  const int pooled = ends_in_relu ? graph[value].inputs[0] : value;
  const auto* pool = graph.op<MaxPool2dOp>(pooled);
  if (pool == nullptr) return {};
  const int input = graph[pooled].inputs[0];
  if (ends_in_relu && site.has_one_reader(pooled)) return {pool, input, {pooled, value}};
  if (!ends_in_relu && graph.op<ReluOp>(input) != nullptr) return {pool, input, {pooled}};
  return {};
}

bool comes_in_half(const Site& site, int value) {
  while (site.has_one_reader(value)) {
    const PoolBlock block = PoolBlock::ending_at(site, value);
    if (!block.found()) return ConvBlock::ending_at(site, value).found();
    if (!block.pool->pools_as_caffe(site.graph[block.input].type)) return false;
    value = block.input;
  }
  return false;
}

}  // namespace onecu
