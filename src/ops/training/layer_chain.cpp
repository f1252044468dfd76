#include "ops/training/layer_chain.h"

#include <cstring>
#include <utility>

#include "backends/cuda/layer_chain/both_gradients.h"
#include "backends/cuda/layer_chain/chain_dropout.h"
#include "backends/cuda/layer_chain/chain_output.h"
#include "backends/cuda/layer_chain/channel_maps.h"
#include "backends/cuda/layer_chain/layer_product.h"
#include "backends/cuda/layer_chain/layer_weights.h"
#include "core/newest_arch.h"
#include "core/side_stream.h"
#include "ops/dropout.h"
#include "ops/unary.h"

namespace onecu {

namespace chain_kernels = cuda::layer_chain;

void ChainDropout::set_key(RandomKey key) {
  key_ = key;
  ONECU_SM80_ONLY(chain_kernels::store_key(key_, stored_key_.data()));
}

Tensor ChainDropout::mask(const Shape& shape) const {
  Tensor mask(shape, Device::kCuda);
  fill_dropout_mask(mask, probability, key_);
  return mask;
}

// One layer, as the kernels take it.
struct LayerChain::Stage {
  Stage(const LayerChain& chain, size_t number)
      : layer(chain.layers_[number]),
        x(number == 0 ? chain.input_.table() : chain.layers_[number - 1].kept_z),
        x_maps(number == 0 ? chain.input_.centres() : chain.layers_[number - 1].maps),
        input{x.rows(), x_maps.data(), number != 0},
        weight{layer.packed_weight.data(), layer.z.rows().slabs(), x.rows().slabs()},
        rows(chain.input_.rows()),
        width(static_cast<int>(layer.affine.out())),
        group_size(number + 1 == chain.layers_.size() ? chain.group_size_ : 0) {}

  float gain() const { return layer.dropout != nullptr ? 1 / (1 - layer.dropout->probability) : 1; }

  chain_kernels::LayerChannels channels() const {
    const BatchNormParameters none{};
    const BatchNormParameters& norm = layer.norm != nullptr ? *layer.norm : none;
    return {width,
            layer.z.stride,
            rows,
            layer.affine.bias.data(),
            norm.weight.data(),
            norm.bias.data(),
            norm.running_mean.data(),
            norm.running_var.data(),
            norm.eps,
            norm.momentum,
            layer.norm_gradients != nullptr,
            layer.activation,
            gain(),
            layer.statistics.data(),
            layer.statistics.data() + width};
  }

  chain_kernels::WeightColumns columns_of(const Tensor& matrix) const {
    const auto in = static_cast<int>(matrix.size(1));
    return {{{matrix.data(), in, 0, in}}, width};
  }

  chain_kernels::Winners winners_in(const Tensor& keys) const {
    return {group_size != 0 ? keys.data() : nullptr,
            group_size != 0 ? __builtin_ctz(group_size) : 0};
  }

  chain_kernels::ChainOutput output(const Tensor& winners) const {
    return {layer.kept_z.rows(), winners.data(), layer.maps.data(),
            winners.defined() ? rows / group_size : rows, width};
  }

  const Layer& layer;
  const HalfTable& x;
  const Scratch<chain_kernels::ActivationMap>& x_maps;
  chain_kernels::Activations input;
  chain_kernels::PackedWeight weight;
  int rows, width, group_size;
};

// The gradient before a layer's ReLU: either `winners`, or `g` times `scale`.
struct LayerChain::StoredGradient {
  void reserve_sums(int stride, int count) {
    sum_space = Scratch<chain_kernels::ChannelSums>(int64_t{stride} * count);
    sums = {sum_space.data(), count};
  }
  chain_kernels::BackwardResult at(const chain_kernels::Activations& x) const {
    return {g.rows(), scale.data(), x, sums};
  }

  HalfTable g;
  Tensor scale, winners;
  Scratch<chain_kernels::ChannelSums> sum_space;
  chain_kernels::PartialSums sums{};
};

bool LayerChain::pools_groups_of(int64_t size) { return chain_kernels::pools_groups_of(size); }

LayerChain::LayerChain(const std::vector<TrainedLayer>& layers, std::vector<InputPart> parts,
                       const CloudLayout& layout, int64_t group_size)
    : input_(std::move(parts), layout, layers.at(0).affine.weight),
      layers_(layers.size()),
      group_size_(group_size) {
  const int64_t rows = input_.rows();
  require(gpu_info().code_has_wgmma, "layer chain: this card and build have no wgmma");
  require(layers.size() <= chain_kernels::kMostLayers, "layer chain: too many layers");
  require(group_size == 0 || (pools_groups_of(group_size) && rows % group_size == 0),
          "layer chain: cannot pool ", rows, " rows in groups of ", group_size);
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers_[i];
    static_cast<TrainedLayer&>(layer) = layers[i];
    const int64_t out = layer.affine.out();
    if (i > 0) layer.affine.require_input("layer chain", layers[i - 1].affine.out(), Device::kCuda);
    require(layer.norm_gradients == nullptr || rows > 1,
            "batch_norm: training needs more than one value for ",
            "each channel, and the input is ", Shape{rows, out});
    require(layer.dropout == nullptr || (layer.activation == Activation::kRelu &&
                                         (group_size == 0 || i + 1 < layers.size())),
            "layer chain: a dropout must follow a ReLU, and not come before a maximum");
    layer.z = HalfTable(rows, out);
    layer.kept_z = layer.dropout != nullptr ? HalfTable(rows, out) : layer.z;
    const Stage stage(*this, i);
    require(std::max(layer.z.stride, stage.x.stride) <= chain_kernels::kMostChannels,
            "layer chain: a layer is too wide");
    layer.packed_weight =
        Scratch<uint16_t>(int64_t{stage.weight.out_slabs} * stage.weight.in_slabs * 2 *
                          chain_kernels::PackedWeight::kBlockHalves);
    layer.maps = Scratch<chain_kernels::ActivationMap>(layer.z.stride);
    layer.statistics = Tensor({2, out}, Device::kCuda);
  }
  if (group_size != 0)
    winners_ = Tensor({rows / group_size, layers_.back().z.stride}, Device::kCuda);
  pack_weights();
  for (size_t i = 0; i < layers_.size(); ++i) forward(i);
}

void LayerChain::pack_weights() {
  chain_kernels::WeightPacking packing{{}, {}, static_cast<int>(layers_.size())};
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Stage stage(*this, i);
    packing.from[i] =
        i == 0 ? input_.weight_columns() : stage.columns_of(stage.layer.affine.weight);
    packing.to[i] = stage.weight;
  }
  ONECU_SM80_ONLY(chain_kernels::pack_weights(packing));
}

void LayerChain::forward(size_t layer) {
  const Stage stage(*this, layer);
  const Layer& own = stage.layer;
  auto tiling = chain_kernels::ProductTiling::of(stage.rows, own.z.stride, stage.group_size,
                                                 gpu_info().multiprocessors);
  tiling.descends = layer % 2 == 0;
  const Scratch<chain_kernels::ChannelSums> sums(int64_t{own.z.stride} * tiling.parts());
  const chain_kernels::LayerChannels channels = stage.channels();
  const chain_kernels::ForwardResult result{own.z.rows(),
                                            {sums.data(), tiling.parts()},
                                            stage.winners_in(winners_),
                                            channels.gamma,
                                            stage.width};
  static_cast<void>(result);  // In a build without these kernels.
  ONECU_SM80_ONLY(chain_kernels::layer_forward(stage.input, stage.weight, result, tiling));
  if (own.dropout != nullptr) {
    ONECU_SM80_ONLY(chain_kernels::drop_values(result.z, stage.rows, stage.width,
                                               own.dropout->probability, own.dropout->stored_key(),
                                               own.kept_z.rows()));
  }
  // This comes last, since the next product starts to read z while it runs.
  ONECU_SM80_ONLY(chain_kernels::make_activation_maps(channels, result.sums, stage.input,
                                                      stage.weight, own.maps.data()));
}

Tensor LayerChain::output() const {
  const auto output = Stage(*this, layers_.size() - 1).output(winners_);
  Tensor y({output.rows, output.width}, Device::kCuda);
  ONECU_SM80_ONLY(chain_kernels::write_output(output, y.data()));
  // The backward pass needs the lists of readers, and there a join would wait for weights'
  // gradients.
  join_side_stream();
  return y;
}

LayerChain::StoredGradient LayerChain::take_gradient(const Tensor& dy) const {
  const auto output = Stage(*this, layers_.size() - 1).output(winners_);
  require(dy.device() == Device::kCuda && dy.shape() == Shape{output.rows, output.width},
          "layer chain: gradient ", dy.shape(), " does not match its output");
  StoredGradient gradient;
  if (winners_.defined()) {
    gradient.winners = Tensor(winners_.shape(), Device::kCuda);
  } else {
    gradient.g = HalfTable(output.rows, output.width);
    gradient.scale = Tensor({1}, Device::kCuda);
  }
  ONECU_SM80_ONLY(
      gradient.reserve_sums(output.z.stride, chain_kernels::output_gradient_parts(output));
      chain_kernels::take_output_gradient(output, dy.data(), gradient.g.rows(),
                                          gradient.scale.data(), gradient.winners.data(),
                                          gradient.sums));
  return gradient;
}

// The backward pass of one layer.
class LayerChain::LayerBackward {
 public:
  // Writes the gradients of its BatchNorm, or else of its bias.
  LayerBackward(const LayerChain& chain, size_t number, const StoredGradient& gradient)
      : stage_(chain, number),
        gradient_(gradient),
        maps_(stage_.layer.z.stride),
        is_first_(number == 0),
        is_awaited_(is_first_ && chain.input_.has_per_cloud_part()),
        descends_((chain.layers_.size() - number) % 2 == 0),
        input_width_(is_first_ ? chain.input_.gradient_width() : stage_.x.stride) {
    const Layer& layer = stage_.layer;
    const Tensor& weight = layer.gradients.weight;
    columns_ = is_first_ ? chain.input_.gradient_columns(weight) : stage_.columns_of(weight);
    const BatchNormGradients written = layer.norm_gradients != nullptr
                                           ? *layer.norm_gradients
                                           : BatchNormGradients{{}, layer.gradients.bias};
    if (layer.norm_gradients == nullptr) sum_of_dz_ = written.bias.data();
    ONECU_SM80_ONLY(chain_kernels::make_gradient_maps(stage_.channels(), gradient.sums,
                                                      gradient.scale.data(), written.weight.data(),
                                                      written.bias.data(), maps_.data()));
  }

  // Writes the weight's gradient, and returns the input's if that is needed.
  StoredGradient run() const {
    if (input_width_ != 0 && chain_kernels::takes_both_gradients(stage_.weight))
      return both_gradients();
    aside({stage_.layer.z.storage, gradient_.g.storage, gradient_.winners, maps_.storage,
           stage_.x.storage, stage_.x_maps.storage},
          [&] {
            ONECU_SM80_ONLY(chain_kernels::weight_gradient(dz(), stage_.input, stage_.rows,
                                                           sum_of_dz_, columns_));
          });
    return input_width_ != 0 ? input_gradient() : StoredGradient();
  }

 private:
  chain_kernels::LayerGradient dz() const {
    return {stage_.layer.z.rows(), gradient_.g.rows(), stage_.winners_in(gradient_.winners),
            maps_.data()};
  }

  void aside(std::initializer_list<Tensor> inputs, const std::function<void()>& work) const {
    if (is_awaited_) return work();
    on_side_stream(inputs, work);
  }

  StoredGradient room_for(const chain_kernels::ProductTiling& tiling) const {
    StoredGradient earlier;
    earlier.g = HalfTable(stage_.rows, input_width_);
    earlier.scale = Tensor({1}, Device::kCuda);
    if (!is_first_) earlier.reserve_sums(input_width_, tiling.parts());
    return earlier;
  }

  StoredGradient input_gradient() const {
    auto tiling =
        chain_kernels::ProductTiling::of(stage_.rows, input_width_, 0, gpu_info().multiprocessors);
    tiling.descends = descends_;
    StoredGradient earlier = room_for(tiling);
    ONECU_SM80_ONLY(
        chain_kernels::layer_backward(dz(), stage_.weight, earlier.at(stage_.input), tiling));
    return earlier;
  }

  StoredGradient both_gradients() const {
    auto tiling = chain_kernels::both_gradients_tiling(stage_.rows, stage_.weight,
                                                       gpu_info().multiprocessors);
    tiling.descends = descends_;
    StoredGradient earlier = room_for(tiling);
    const int outs = stage_.layer.z.stride, ins = stage_.x.stride;
    const Tensor sums({tiling.parts(), outs, ins}, Device::kCuda);
    const chain_kernels::GradientParts parts{sums.data(), earlier.scale.data(), tiling.parts(),
                                             outs, ins};
    static_cast<void>(parts);  // In a build without these kernels.
    ONECU_SM80_ONLY(chain_kernels::layer_both_gradients(dz(), stage_.weight,
                                                        earlier.at(stage_.input), parts, tiling));
    aside({sums, earlier.scale, stage_.x_maps.storage}, [&] {
      ONECU_SM80_ONLY(
          chain_kernels::add_weight_gradient(parts, stage_.input, sum_of_dz_, columns_));
    });
    return earlier;
  }

  Stage stage_;
  const StoredGradient& gradient_;
  Scratch<chain_kernels::GradientMap> maps_;
  bool is_first_;
  bool is_awaited_;  // The gradient of a per-cloud part follows from the weight's.
  bool descends_;
  int input_width_;  // Of the columns that need a gradient.
  chain_kernels::WeightColumns columns_{};
  const float* sum_of_dz_ = nullptr;  // Null where batch statistics make it zero.
};

std::vector<Tensor> LayerChain::backward(const Tensor& dy) const {
  StoredGradient gradient = take_gradient(dy);
  for (size_t layer = layers_.size(); layer-- > 0;)
    gradient = LayerBackward(*this, layer, gradient).run();
  return input_.gradients(gradient.g, gradient.scale, layers_[0].gradients.weight);
}

Tensor LayerChain::activations(size_t layer) const {
  const Stage stage(*this, layer);
  const auto values_of = [&](const Tensor& winners) {
    chain_kernels::ChainOutput output = stage.output(winners);
    output.z = stage.layer.z.rows();
    const Tensor y({output.rows, output.width}, Device::kCuda);
    ONECU_SM80_ONLY(chain_kernels::write_output(output, y.data()));
    scale_(y, 1 / stage.gain());
    return y.to(Device::kCpu);
  };
  Tensor all = values_of({});
  if (stage.group_size == 0) return all;
  // The winners were never rounded to fp16.
  const Tensor maxima = values_of(winners_), rows = winning_rows();
  for (int64_t i = 0; i < maxima.elements(); ++i) {
    const auto row = static_cast<int64_t>(rows.data()[i]);
    all.data()[row * stage.width + i % stage.width] = maxima.data()[i];
  }
  return all;
}

Tensor LayerChain::winning_rows() const {
  const Tensor keys = winners_.to(Device::kCpu);
  const int64_t width = layers_.back().affine.out(), size = group_size_;
  Tensor rows({keys.size(0), width}, Device::kCpu);
  for (int64_t i = 0; i < rows.elements(); ++i) {
    uint32_t key = 0;
    std::memcpy(&key, keys.data() + i / width * keys.size(1) + i % width, sizeof(key));
    const int64_t first = i / width * size;
    rows.data()[i] = static_cast<float>(first + (~key & (size - 1)));
  }
  return rows;
}

}  // namespace onecu
