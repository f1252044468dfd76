// A fixed affine map of each channel, for inference: a bias, a scale, or a frozen BatchNorm.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/batch_norm.h"
#include "ops/fill.h"

namespace onecu {

// y = (scale x + shift) / divisor. The divisor is kept apart so that a chain of maps is rounded
// only once for each.
struct ChannelMap {
  double scale = 1, shift = 0, divisor = 1;
};

// A chain of such maps for each channel, folded into y = scale x + shift.
class FoldedChannelMaps {
 public:
  // It starts by adding `bias`.
  explicit FoldedChannelMaps(std::vector<float> bias)
      : scale_(bias.size(), 1), shift_(std::move(bias)) {}

  void append(const std::vector<ChannelMap>& maps) {
    for (size_t c = 0; c < maps.size(); ++c) {
      const ChannelMap& map = maps[c];
      scale_[c] = static_cast<float>(scale_[c] * map.scale / map.divisor);
      shift_[c] = static_cast<float>((shift_[c] * map.scale + map.shift) / map.divisor);
    }
  }

  BatchNormParameters as_batch_norm(Device device) const {
    const Shape shape{static_cast<int64_t>(scale_.size())};
    return {Tensor::from_vector(scale_, shape, device), Tensor::from_vector(shift_, shape, device),
            zeros(shape, device), ones(shape, device), 0};
  }

 private:
  std::vector<float> scale_, shift_;
};

class ChannelAffineOp : public Op {
 public:
  ChannelAffineOp(std::vector<ChannelMap> each_channel, Device device)
      : maps(std::move(each_channel)) {
    FoldedChannelMaps folded(std::vector<float>(maps.size(), 0));
    folded.append(maps);
    norm_ = folded.as_batch_norm(device);
  }

  const char* kind() const override { return "channel_affine"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require(inputs[0].row[0] == static_cast<int64_t>(maps.size()), kind(), ": rows of ",
            inputs[0].row, " do not have ", maps.size(), " channels");
    return inputs[0];
  }

  Operand forward(const Call& call) const override { return batch_norm(call[0], norm_); }

  std::vector<ChannelMap> maps;

 private:
  BatchNormParameters norm_;
};

// The channel is the first dimension of a row.
inline Value channel_affine(Value x, std::vector<ChannelMap> maps) {
  return Graph::apply(std::make_shared<ChannelAffineOp>(std::move(maps), x.device()), {x});
}

}  // namespace onecu
