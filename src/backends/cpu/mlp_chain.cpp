#include "backends/cpu/mlp_chain.h"

#include <algorithm>
#include <vector>

namespace onecu {
namespace cpu {
namespace {

float rounded_to_half(float x) { return value_of_half_bits(half_bits_of(x)); }

// The first layer's operands, in the order of its packed weights.
std::vector<float> chain_operands(const ChainArgs& args, int64_t group, int64_t own_row) {
  std::vector<float> operands;
  for (int number = 0; number < args.source_count; ++number) {
    const ChainSource& source = args.sources[number];
    const int64_t row = source.is_gathered ? args.index[own_row] : own_row;
    for (int place = 0; place < chain_inputs_of(source.encoding, source.width); ++place) {
      const int channel = chain_source_channel_at(source.encoding, place);
      float x = 0;
      if (channel < source.width) {
        x = source.halves != nullptr
                ? source.halves[row * ceil_div(source.width, 8) + channel / 8][channel % 8]
                : source.floats[row * source.width + channel];
      }
      if (channel < source.width && source.encoding == ChainEncoding::kSplit) {
        if (source.centres != nullptr) x -= source.centres[group * source.width + channel];
        x *= source.scales[channel];
        if (place % 2 == 1) x -= rounded_to_half(x);
      }
      operands.push_back(rounded_to_half(x));
    }
  }
  return operands;
}

// x weight' + bias, by channel.
std::vector<float> chain_product(const ChainStage& stage, int chunk, int64_t group,
                                 std::vector<float> x) {
  x.resize(static_cast<size_t>(stage.k_tiles) * kChainTileK);
  const EightHalves* weights = stage.weights + group * stage.weight_stride;
  std::vector<float> y(static_cast<size_t>(stage.chunks) * chunk);
  for (int place = 0; place < stage.chunks * chunk; ++place) {
    const int channel = chain_channel_at(place);
    float sum = stage.bias_of(static_cast<uint32_t>(group))[channel];
    for (int k = 0; k < stage.k_tiles * kChainTileK; ++k) {
      const int line = (place / chunk * stage.k_tiles + k / kChainTileK) * chunk + place % chunk;
      sum += x[k] * weights[8 * line + (k / 8 ^ place) % 8][k % 8];
    }
    y[channel] = sum;
  }
  return y;
}

void add_addend(const ChainAddend& addend, int64_t row, std::vector<float>& y) {
  for (int64_t place = row * addend.count; place < (row + 1) * addend.count; ++place) {
    const int64_t index = addend.index != nullptr ? addend.index[place] : row;
    const float weight = addend.weights != nullptr ? addend.weights[place] : 1;
    for (int i = 0; i < 8 * addend.pieces; ++i)
      y[i] += index < 0 ? NAN : weight * addend.rows[index * addend.pieces + i / 8][i % 8];
  }
}

float activated(ChainActivation activation, float x) {
  float values[1] = {x};
  activation.apply(values);
  return is_finite(x) ? values[0] : NAN;
}

void take_log_softmax(float* scores, int count) {
  const float greatest = *std::max_element(scores, scores + count);
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += std::exp(scores[i] -= greatest);
  for (int i = 0; i < count; ++i) scores[i] -= std::log(sum);
}

// The outputs of the last stage.
std::vector<float> run_chain_row(const ChainArgs& args, int chunk, int64_t group, int64_t row) {
  if (args.index != nullptr && args.index[row] < 0)
    return std::vector<float>(round_up(args.width, 8), NAN);
  std::vector<float> x = chain_operands(args, group, row), y;
  float variance = 0;
  for (int number = 0; number < args.stage_count; ++number) {
    const ChainStage& stage = args.stages[number];
    y = chain_product(stage, chunk, group, x);
    if (number == 0 && args.addend.rows != nullptr) add_addend(args.addend, row, y);
    if (stage.epilogue == ChainEpilogue::kVariance) {
      variance = stage.epsilon;
      for (const float value : y) variance += value * value;
      continue;
    }
    for (size_t i = 0; i < y.size(); ++i) {
      if (stage.shift != nullptr) y[i] = y[i] / std::sqrt(variance) + stage.shift[i];
      y[i] = activated(stage.activation, y[i]);
    }
    if (stage.epilogue == ChainEpilogue::kStoreLogSoftmax) take_log_softmax(y.data(), args.width);
    x.resize(y.size());
    for (size_t i = 0; i < y.size(); ++i)
      x[i] = rounded_to_half(y[chain_channel_at(static_cast<int>(i))]);
    if (stage.repeats_outputs) std::copy_n(x.begin(), kChainTileK / 2, x.begin() + kChainTileK / 2);
  }
  return y;
}

}  // namespace

void mlp_chain(const ChainArgs& args, ChainShape shape) {
  const bool pools = args.stages[args.stage_count - 1].epilogue == ChainEpilogue::kMaximum;
  for (int64_t row = 0; row < args.segments.rows; ++row) {
    const int64_t group = args.group_size != 0 ? row / args.group_size : args.segments.find(row);
    const std::vector<float> y = run_chain_row(args, shape.chunk, group, row);
    for (int i = 0; i < args.width; ++i) {
      if (pools) {
        float& maximum = args.floats[group * args.width + i];
        maximum = max_keeping_nan(maximum, y[i]);
      } else if (args.floats != nullptr) {
        args.floats[row * args.width + i] = y[i];
      } else if (i % 8 == 0) {
        float piece[8];
        std::copy_n(&y[i], 8, piece);
        args.halves[row * ceil_div(args.width, 8) + i / 8] = EightHalves::rounded(piece);
      }
    }
  }
}

}  // namespace cpu
}  // namespace onecu
