#include "ops/points/mlp_chain.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/mlp_chain.h"
#include "backends/cuda/mlp_chain/ball_chain.h"
#include "backends/cuda/mlp_chain/mlp_chain_wgmma.h"
#include "backends/for_each.h"
#include "core/cloud_error.h"
#include "core/newest_arch.h"
#include "ops/fill.h"
#include "ops/points/cat.h"

namespace onecu {
namespace {

constexpr int64_t kMostChainRows = int64_t{1} << 30;  // The kernel counts them in an int.

constexpr int64_t kMostDirectFold = 16;

int64_t chain_inputs(const std::vector<ChainPart>& parts) {
  int64_t inputs = 0;
  for (const ChainPart& part : parts) inputs += chain_inputs_of(part.encoding, part.width);
  return inputs;
}

// The rows of `above`, if it is defined, then those of `x`, and zeros up to `rows` in their place.
Tensor stacked_rows(const Tensor& above, const Tensor& x, int64_t rows) {
  const int64_t first = above.size(0);
  Tensor result = zeros(x.shape().resized(0, first + rows), x.device());
  if (first > 0) result.slice(0, first).copy_from(above);
  result.slice(first, x.size(0)).copy_from(x);
  return result;
}

// For each column, the power of two that leaves its largest weight between 8 and 16. An input then
// overflows only if its products would, and both low halves keep their bits.
std::vector<float> split_scales(const std::vector<ChainLayer>& products) {
  const int64_t in = products[0].affine.in();
  std::vector<float> scales(in, 1e-12F);
  for (const ChainLayer& product : products) {
    const std::vector<float> weights = product.affine.weight.to_vector();
    for (size_t i = 0; i < weights.size(); ++i)
      scales[i % in] = std::max(scales[i % in], std::fabs(weights[i]));
  }
  // A transform mixes its columns, so they share one scale.
  const int64_t mixed = products[0].transform_size;
  std::fill_n(scales.begin(), mixed, *std::max_element(scales.begin(), scales.begin() + mixed));
  for (float& scale : scales) scale = std::exp2(std::logb(scale) - 3);
  return scales;
}

// A thread for each value would take three times as long.
struct FillWithLowest {
  float* values;
  int64_t count, threads;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    for (; i < count; i += threads) values[i] = -INFINITY;
  }
};

// With a transform T, a group's weight is W T', since (x T) W' = x (W T')'.
struct PackChainPiece {
  const float* weight;    // [out, in]
  const float* matrices;  // [groups, k, k]
  const float* folded;    // [groups, k, out], or null if k is small enough to multiply here.
  const ChainColumn* columns;
  EightHalves* packed;
  int64_t out, in, k, pieces;
  int k_tiles, chunk;

  // No load hides behind a branch, so that all eight are in flight together.
  ONECU_HOST_DEVICE void read(int64_t group, int row, const ChainColumn* own,
                              float (&values)[8]) const {
    int indices[8];
    for (int i = 0; i < 8; ++i) indices[i] = own[i].index;
    for (int i = 0; i < 8; ++i) {
      const bool is_plain = indices[i] >= k;
      const int64_t place = is_plain ? row * in + indices[i] : (group * k + indices[i]) * out + row;
      const float* from = is_plain ? weight : folded;
      values[i] = indices[i] >= 0 && from != nullptr ? from[place] : 0;
    }
    for (int j = 0; j < k && folded == nullptr; ++j) {
      const float factor = weight[row * in + j];
      for (int i = 0; i < 8; ++i) {
        const bool is_turned = indices[i] >= 0 && indices[i] < k;
        const float entry = matrices[(group * k + (is_turned ? indices[i] : 0)) * k + j];
        values[i] = is_turned ? values[i] + entry * factor : values[i];
      }
    }
  }

  ONECU_HOST_DEVICE void operator()(int64_t group, int64_t piece) const {
    const int line = static_cast<int>(piece / 8), slot = line / chunk;
    const int row = chain_channel_at(slot / k_tiles * chunk + line % chunk);
    const int first = slot % k_tiles * kChainTileK + static_cast<int>(piece ^ line) % 8 * 8;
    float values[8] = {};
    if (row < out) read(group, row, columns + first, values);
    for (int i = 0; i < 8; ++i) values[i] *= columns[first + i].factor;
    const EightHalves high = EightHalves::rounded(values);
    for (int i = 0; i < 8; ++i) values[i] -= columns[first].is_low_half ? high[i] : 0;
    packed[group * pieces + piece] = EightHalves::rounded(values);
  }
};

}  // namespace

bool chain_takes(const std::vector<ChainPart>& parts) {
  return parts.size() <= kChainMaxSources && chain_inputs(parts) <= kChainMaxInputs;
}

MlpChain::MlpChain(std::vector<ChainPart> parts, const std::vector<ChainLayer>& layers)
    : parts_(std::move(parts)) {
  require(!layers.empty() && layers.size() <= kChainMaxLayers, "mlp_chain: takes 1 to ",
          kChainMaxLayers, " layers, not ", layers.size());
  require(chain_takes(parts_), "mlp_chain: the first layer has too many inputs");
  require(parts_.size() == 1 || layers[0].transform_size == 0,
          "mlp_chain: a transform cannot span several inputs");
  device_ = layers[0].affine.weight.device();
  int64_t most_inputs = chain_inputs(parts_);
  first_out_ = layers[0].affine.out();
  out_ = 0;
  for (const ChainPart& part : parts_) out_ += part.width;
  for (const ChainLayer& layer : layers) {
    layer.affine.require_input("mlp_chain", out_, device_);
    most_inputs = std::max(most_inputs, out_);
    out_ = layer.affine.out();
  }
  require(most_inputs <= kChainMaxInputs, "mlp_chain: a layer has more than ", kChainMaxInputs,
          " inputs");
  shape_ = ChainShape::of(static_cast<int>(ceil_div(most_inputs, kChainTileK)));

  for (const ChainLayer& layer : layers) {
    std::vector<ChainLayer> products{layer};
    if (layer.is_normalized()) {
      const FoldedLayerNorm folded(layer);
      products = {folded.deviations, folded.centred};
    }
    const bool repeats = !stages_.empty() && layer.affine.in() <= kChainTileK / 2;
    if (repeats) stages_.back().args.repeats_outputs = true;
    const ChainPart hidden{layer.affine.in(),
                           repeats ? ChainEncoding::kRepeated : ChainEncoding::kRounded};
    const TensorOf<ChainColumn> columns =
        columns_of(stages_.empty() ? parts_ : std::vector<ChainPart>{hidden}, products);
    const int transform = layer.transform_size > 0 ? static_cast<int>(transform_count_++) : -1;
    if (layer.is_normalized()) add_stage(products[0], columns, ChainEpilogue::kVariance, transform);
    add_stage(products.back(), columns, ChainEpilogue::kNextLayer, transform);
  }
  if (group_affine_.weight.defined()) group_layer_ = std::make_unique<SlicedLinear>(group_affine_);
}

Tensor MlpChain::forward(const ChainBatch& batch, const Tensor& place) const {
  Tensor y = room_for(batch.rows(), place);
  run(batch, ChainEpilogue::kStore, y.data(), nullptr);
  return y;
}

Tensor MlpChain::forward_log_softmax(const ChainBatch& batch, const Tensor& place) const {
  require(out_ <= kChainMaxClasses, "mlp_chain: a log-softmax takes at most ", kChainMaxClasses,
          " channels, not ", out_);
  Tensor y = room_for(batch.rows(), place);
  run(batch, ChainEpilogue::kStoreLogSoftmax, y.data(), nullptr);
  return y;
}

HalfMatrix MlpChain::forward_half(const ChainBatch& batch) const {
  HalfMatrix y{TensorOf<EightHalves>({batch.rows(), ceil_div(out_, 8)}, device_), out_};
  run(batch, ChainEpilogue::kStore, nullptr, y.pieces.data());
  return y;
}

Tensor MlpChain::lowest(int64_t groups, const Tensor& place) const {
  Tensor maxima = room_for(groups, place);
  const int64_t threads = ceil_div(maxima.elements(), 8);
  for_each(device_, threads, FillWithLowest{maxima.data(), maxima.elements(), threads});
  return maxima;
}

void MlpChain::raise_to_group_max(const Tensor& maxima, const ChainBatch& batch,
                                  const Launch& launch) const {
  require(maxima.shape() == Shape{batch.group_count(), out_} && maxima.device() == device_,
          "mlp_chain: maxima ", maxima.shape(), " are not [", batch.group_count(), " groups, ",
          out_, "] on ", to_string(device_));
  run(batch, ChainEpilogue::kMaximum, maxima.data(), nullptr, launch);
}

Tensor MlpChain::group_max(const ChainBatch& batch) const {
  Tensor maxima({batch.group_count(), out_}, device_);
#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 90
  if (device_ == Device::kCuda && stages_.size() == cuda::BallWidths().size()) {
    raise_to_group_max(maxima, batch, [&](const ChainArgs& args, ChainShape shape) {
      if (cuda::try_ball_chain(args, {stages_[0].out, stages_[1].out, out_})) return;
      lowest(batch.group_count(), maxima);
      cuda::mlp_chain_wgmma(args, shape);
    });
    return maxima;
  }
#endif
  raise_to_group_max(lowest(batch.group_count(), maxima), batch);
  return maxima;
}

ChainStage MlpChain::last_stage() const {
  const Stage& stage = stages_.back();
  ChainStage last = stage.args;
  last.weights = stage.packed.data(), last.bias = stage.bias.data();
  return last;
}

// Split parts, which only the first layer has, also set scales_.
TensorOf<ChainColumn> MlpChain::columns_of(const std::vector<ChainPart>& parts,
                                           const std::vector<ChainLayer>& products) {
  std::vector<ChainColumn> columns;
  std::vector<float> scales;
  int first = 0;
  for (const ChainPart& part : parts) {
    const bool is_split = part.encoding == ChainEncoding::kSplit;
    if (is_split && scales.empty()) {
      scales = split_scales(products);
      scales_ = Tensor::from_vector(scales, {products[0].affine.in()}, device_);
    }
    for (int place = 0; place < chain_inputs_of(part.encoding, part.width); ++place) {
      const int channel = chain_source_channel_at(part.encoding, place);
      const bool is_real = channel < part.width;
      const bool is_repeat = part.encoding == ChainEncoding::kRepeated && place >= kChainTileK / 2;
      columns.push_back({is_real ? first + channel : -1,
                         is_real && is_split ? 1 / scales[first + channel] : 1,
                         is_repeat || (is_split && place % 16 >= 8)});
    }
    first += static_cast<int>(part.width);
  }
  const int64_t count = round_up(std::max<int64_t>(chain_inputs(parts), 1), kChainTileK);
  columns.resize(count, {-1, 1, false});
  return TensorOf<ChainColumn>::from_vector(columns, {count}, device_);
}

void MlpChain::add_stage(const ChainLayer& product, const TensorOf<ChainColumn>& columns,
                         ChainEpilogue epilogue, int transform) {
  const int64_t padded = round_up(product.affine.out(), shape_.chunk);
  Stage stage{};
  stage.out = product.affine.out();
  stage.args.k_tiles = static_cast<int>(columns.elements() / kChainTileK);
  stage.args.chunks = static_cast<int>(padded / shape_.chunk);
  stage.args.epsilon = product.epsilon;
  stage.args.activation = product.activation;
  stage.args.epilogue = epilogue;
  stage.columns = columns;
  stage.transform = transform;
  stage.weight = product.affine.weight;
  stage.transform_size = product.transform_size;
  if (transform < 0) stage.packed = pack(stage, {});
  stage.weight = transform < 0 ? Tensor() : stage.weight.clone();
  if (product.transform_size > kMostDirectFold) {
    stage.turned =
        std::make_shared<SlicedLinear>(Affine{take_columns(stage.weight, 0, product.transform_size),
                                              zeros({stage.weight.size(0)}, device_)});
  }
  if (product.is_normalized() && epilogue != ChainEpilogue::kVariance)
    stage.shift = stacked_rows({}, product.norm_bias, padded);
  if (product.group_weight.defined()) {
    stage.bias_column = group_affine_.bias.size(0);
    group_affine_ = {stacked_rows(group_affine_.weight, product.group_weight, padded),
                     stacked_rows(group_affine_.bias, product.affine.bias, padded)};
  } else {
    stage.bias = stacked_rows({}, product.affine.bias, padded);
  }
  stages_.push_back(stage);
}

// A copy of the weight for each of `matrices`, or just one for a stage without a transform.
TensorOf<EightHalves> MlpChain::pack(const Stage& stage, const Tensor& matrices) const {
  const int64_t k = stage.transform_size, groups = k > 0 ? matrices.size(0) : 1;
  const int64_t pieces = int64_t{stage.args.chunks} * stage.args.k_tiles * shape_.chunk * 8;
  const Tensor folded =
      stage.turned ? stage.turned->forward(matrices.reshape({groups * k, k})) : Tensor();
  TensorOf<EightHalves> packed({groups, pieces}, device_);
  for_each_cell(device_, groups, pieces,
                PackChainPiece{stage.weight.data(), matrices.data(), folded.data(),
                               stage.columns.data(), packed.data(), stage.weight.size(0),
                               stage.weight.size(1), k, pieces, stage.args.k_tiles, shape_.chunk});
  return packed;
}

void MlpChain::set_groups(ChainArgs& args, const ChainBatch& batch, bool pools) const {
  const int64_t rows = batch.rows();
  require(rows <= kMostChainRows, "mlp_chain: input has more than ", kMostChainRows, " rows");
  const bool has_centres =
      std::any_of(batch.inputs.begin(), batch.inputs.end(),
                  [](const ChainInput& input) { return input.centres.defined(); });
  const bool groups_matter = pools || has_centres || transform_count_ > 0 || group_layer_;
  const int64_t groups = groups_matter ? batch.group_count() : 1;
  args.segments = {nullptr, 0, rows, static_cast<int>(groups)};
  args.group_size = static_cast<int>(rows / groups);
  // A block's warps share their weights, so a group with its own must fill whole tiles.
  args.run_rows = transform_count_ > 0 ? shape_.tile_rows() : 16;
  args.run_count = static_cast<int>(groups * ceil_div(args.group_size, args.run_rows));
  if (!groups_matter || batch.clouds == nullptr) return;
  const Clouds& clouds = *batch.clouds;
  int64_t even = 1;
  while (even < groups && clouds.begin(even) == even * args.group_size) ++even;
  if (even == groups && rows == groups * args.group_size && rows > 0) return;
  require(clouds.device() == device_, "mlp_chain: the clouds are not on ", to_string(device_));
  args.segments = clouds.segments();
  args.group_size = args.run_count = 0;
  for (int64_t cloud = 0; cloud < groups; ++cloud) {
    const auto size = static_cast<int>(clouds.size(cloud));
    if (size == 0 && pools) throw CloudError(cloud, "has no points");
    args.run_count += (size + args.run_rows - 1) / args.run_rows;
  }
}

void MlpChain::set_sources(ChainArgs& args, const ChainBatch& batch) const {
  require(batch.inputs.size() == parts_.size(), "mlp_chain: takes ", parts_.size(), " inputs, not ",
          batch.inputs.size());
  int64_t first = 0;
  for (const ChainPart& part : parts_) {
    const ChainInput& input = batch.inputs[args.source_count];
    const bool is_half = input.halves.width > 0, is_split = part.encoding == ChainEncoding::kSplit;
    const Shape shape =
        is_half ? Shape{input.halves.rows(), input.halves.width} : input.floats.shape();
    require(shape == Shape{input.is_gathered ? shape[0] : batch.rows(), part.width} &&
                !(is_half && is_split) &&
                (is_half ? input.halves.device() : input.floats.device()) == device_ &&
                (!input.is_gathered || batch.index.elements() == batch.rows()) &&
                (!input.centres.defined() ||
                 (is_split && input.centres.shape() == Shape{batch.group_count(), part.width})),
            "mlp_chain: input ", args.source_count, " of ", shape, " does not suit ", batch.rows(),
            " rows of ", part.width, " channels");
    args.sources[args.source_count++] = {
        part.encoding,       static_cast<int>(part.width),
        input.floats.data(), input.halves.pieces.data(),
        input.is_gathered,   is_split ? scales_.data() + first : nullptr,
        input.centres.data()};
    first += part.width;
  }
  args.index = batch.index.data();
  const ChainAddendRows& addend = batch.addend;
  if (addend.rows.width == 0) return;
  const int64_t count = addend.index.defined() ? addend.index.size(1) : 1;
  require(
      addend.rows.width == first_out_ && addend.rows.device() == device_ &&
          stages_[0].args.epilogue != ChainEpilogue::kVariance &&
          (addend.index.defined() ? addend.index.size(0) : addend.rows.rows()) == batch.rows() &&
          (!addend.weights.defined() || addend.weights.shape() == Shape{batch.rows(), count}),
      "mlp_chain: the addend does not suit the first layer");
  args.addend = {addend.rows.pieces.data(), static_cast<int>(addend.rows.pieces.size(1)),
                 static_cast<int>(count), addend.index.data(), addend.weights.data()};
}

Tensor MlpChain::room_for(int64_t rows, const Tensor& place) const {
  const bool is_usable = place.defined() && place.memory() == memory_on(device_) &&
                         reinterpret_cast<uintptr_t>(place.data()) % 16 == 0;
  return is_usable ? place.reshape({rows, out_}) : Tensor({rows, out_}, device_);
}

void MlpChain::run(const ChainBatch& batch, ChainEpilogue ending, float* floats,
                   EightHalves* halves, const Launch& launch) const {
  const int64_t groups = batch.group_count();
  if (groups == 0) return;
  ChainArgs args{};
  set_groups(args, batch, ending == ChainEpilogue::kMaximum);
  if (args.run_count == 0) return;
  set_sources(args, batch);
  args.width = static_cast<int>(out_), args.floats = floats, args.halves = halves;

  Tensor group_biases;
  if (group_layer_) {
    require(batch.group_values.size(0) == groups, "mlp_chain: needs values for each of ", groups,
            " groups");
    group_biases = group_layer_->forward(batch.group_values);
    args.group_biases = group_biases.data(),
    args.group_bias_width = static_cast<int>(group_biases.size(1));
  }
  require(batch.transforms.size() == transform_count_, "mlp_chain: takes ", transform_count_,
          " transforms, not ", batch.transforms.size());
  std::vector<TensorOf<EightHalves>> group_weights;
  for (const Stage& stage : stages_) {
    ChainStage& to = args.stages[args.stage_count++] = stage.args;
    to.weights = stage.packed.data(), to.bias = stage.bias.data(), to.shift = stage.shift.data();
    if (!stage.bias.defined())
      to.bias = args.group_biases + stage.bias_column, to.bias_stride = args.group_bias_width;
    if (stage.transform < 0) continue;
    const Tensor& matrices = batch.transforms[stage.transform];
    require(matrices.shape() == Shape{groups, stage.transform_size, stage.transform_size},
            "mlp_chain: needs a transform for each of ", groups, " groups");
    group_weights.push_back(pack(stage, matrices));
    to.weights = group_weights.back().data(), to.weight_stride = group_weights.back().size(1);
  }

  args.stages[args.stage_count - 1].epilogue = ending;
  if (launch) return launch(args, shape_);
  if (device_ == Device::kCpu) return cpu::mlp_chain(args, shape_);
#if ONECU_NEWEST_ARCH >= 90
  ONECU_CUDA_ONLY(cuda::mlp_chain_wgmma(args, shape_));
#else
  fail("this build has no kernels for sm_90");
#endif
}

}  // namespace onecu
