// A Linear or Conv1d, its BatchNorm, and usually a ReLU: the unit that PointNet is built from.
#pragma once

#include <string>
#include <utility>

#include "layers/batch_norm1d.h"
#include "layers/conv1d.h"
#include "layers/linear.h"
#include "layers/recorder.h"
#include "layers/relu.h"

namespace onecu {

// The names of a block's parts under its model's prefix. With a null `relu` it has none.
struct BlockNames {
  const char* layer;
  const char* norm;
  const char* relu;
};

template <class Layer>
class Block {
 public:
  Block(const Weights& weights, std::string prefix, BlockNames names, int64_t in, Device device)
      : norm(weights, child_name(prefix, names.norm), device),
        layer(weights, child_name(prefix, names.layer), device, in, norm.parameters.bias.size(0)),
        prefix_(std::move(prefix)),
        names_(names) {}

  int64_t in_features() const { return layer.in_features(); }
  int64_t out_features() const { return layer.out_features(); }

  Tensor forward(const Tensor& x, const Recorder& record) const {
    return finish(start(x, record), record);
  }

  // The two halves of forward, for a model that puts a step between the layer and its BatchNorm.
  Tensor start(const Tensor& x, const Recorder& record) const {
    return record(prefix_, names_.layer, layer.forward(x));
  }
  Tensor finish(const Tensor& x, const Recorder& record) const {
    Tensor y = record(prefix_, names_.norm, norm.forward(x));
    return names_.relu != nullptr ? record(prefix_, names_.relu, Relu::forward(y)) : y;
  }

  // The layer and its BatchNorm as one map.
  Affine folded() const { return fold_batch_norm({layer.weight, layer.bias}, norm.parameters); }

  void list_parameters(ParameterList& list) {
    layer.list_parameters(list, child_name(prefix_, names_.layer));
    norm.list_parameters(list, child_name(prefix_, names_.norm));
  }

  const std::string& prefix() const { return prefix_; }
  const BlockNames& names() const { return names_; }
  Activation activation() const {
    return names_.relu != nullptr ? Activation::kRelu : Activation::kNone;
  }

  BatchNorm1d norm;  // First, since its four tensors vote on the width.
  Layer layer;

 private:
  std::string prefix_;
  BlockNames names_;
};

}  // namespace onecu
