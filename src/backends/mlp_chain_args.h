// What the fused MLP chain takes: where its rows come from, its stages, and where the result goes.
//
// A chain works on groups of consecutive rows, such as clouds or the neighbours of a centre. A
// stage is one matrix product with its epilogue. A layer is one stage, or two with a LayerNorm.
#pragma once

#include <cstdint>

#include "backends/eight_halves.h"
#include "core/clouds.h"

namespace onecu {

constexpr int kChainTileK = 64;       // Weights are padded to k-tiles of this many inputs.
constexpr int kChainMaxInputs = 512;  // Of a layer, since they are held in registers.
constexpr int kChainMaxSources = 4;
constexpr int kChainMaxLayers = 12;
constexpr int kChainMaxClasses = 64;

// The tensor cores give a thread two neighbouring columns of every eight. Weights are packed so
// that column `place` holds this channel, which makes a thread's eight of every 32 neighbours.
ONECU_HOST_DEVICE constexpr int chain_channel_at(int place) {
  return (place & ~30) | (place & 6) << 2 | (place & 24) >> 2;
}

struct ChainActivation {
  enum Kind { kNone, kRelu, kLeakyRelu, kClamp, kElu, kTanh, kSigmoid, kSilu, kGelu, kGeluTanh };

  Kind kind = kNone;
  float a = 0, b = 0;  // The slope, alpha, or the limits of a clamp.

  // It may turn a NaN into a number; the kernels look for those before they call it.
  template <int kCount>
  ONECU_HOST_DEVICE void apply(float (&values)[kCount]) const {
    const float low = a, high = b;
    switch (kind) {
      case kNone:
        return;
      case kRelu:
        return map(values, [](float x) { return fmaxf(x, 0.0F); });
      case kLeakyRelu:
        return map(values, [=](float x) { return x < 0 ? low * x : x; });
      case kClamp:
        return map(values, [=](float x) { return fminf(fmaxf(x, low), high); });
      case kElu:
        return map(values,
                   [=](float x) { return fmaxf(x, 0.0F) + low * (exp_of(fminf(x, 0.0F)) - 1); });
      case kTanh:
        return map(values, [](float x) { return 2 * sigmoid(2 * x) - 1; });
      case kSigmoid:
        return map(values, [](float x) { return sigmoid(x); });
      case kSilu:
        return map(values, [](float x) { return x * sigmoid(x); });
      case kGelu:
        return map(values,
                   [](float x) { return fmaxf(x, 0.0F) - fabsf(x) * normal_tail(fabsf(x)); });
      case kGeluTanh:
        return map(values,
                   [](float x) { return x * sigmoid(x * (1.5957691F + 0.07135482F * x * x)); });
    }
  }

 private:
  template <int kCount, class Function>
  ONECU_HOST_DEVICE static void map(float (&values)[kCount], const Function& function) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int i = 0; i < kCount; ++i) values[i] = function(values[i]);
  }

  // The GPU's approximations are far more exact than fp16, and several times faster than libm.
  ONECU_HOST_DEVICE static float exp_of(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1.44269504F * x));
    return x;
#else
    return expf(x);
#endif
  }

  ONECU_HOST_DEVICE static float reciprocal(float x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1 / x;
#endif
  }

  ONECU_HOST_DEVICE static float sigmoid(float x) { return reciprocal(1 + exp_of(-x)); }

  // The chance that a standard normal value exceeds x >= 0, to 1e-7 (Abramowitz and
  // Stegun, 26.2.17).
  ONECU_HOST_DEVICE static float normal_tail(float x) {
    const float t = reciprocal(1 + 0.2316419F * x);
    return exp_of(-0.5F * x * x) * t *
           (0.12741480F +
            t * (-0.14224837F + t * (0.71070687F + t * (-0.72657601F + t * 0.53070271F))));
  }
};

// How some columns of a layer's input become fp16 operands.
enum class ChainEncoding {
  kRounded,
  // A value is the sum of two halves, and so is its weight, which keeps fp32's accuracy. A channel
  // then takes four inputs: (high, low) against the weight's high half, and against its low one.
  kSplit,
  // Only for a hidden layer's outputs, if they fill at most half a k-tile. The other half has them
  // again, against what rounding took from their weights. So few terms average out little error.
  kRepeated,
};

// How many of the first layer's inputs a source of `width` channels takes.
ONECU_HOST_DEVICE constexpr int64_t chain_inputs_of(ChainEncoding encoding, int64_t width) {
  if (encoding == ChainEncoding::kRepeated) return kChainTileK;
  return encoding == ChainEncoding::kSplit ? round_up(4 * width, 16) : round_up(width, 32);
}

// The channel that input `place` of a source holds. Of a split one's four, the odd places hold the
// value's low half, and those from 8 of every 16 meet the weight's.
ONECU_HOST_DEVICE constexpr int chain_source_channel_at(ChainEncoding encoding, int place) {
  if (encoding == ChainEncoding::kRepeated) return chain_channel_at(place % (kChainTileK / 2));
  return encoding == ChainEncoding::kSplit ? place / 16 * 4 + place % 8 / 2
                                           : chain_channel_at(place);
}

struct ChainSource {
  ChainEncoding encoding;
  int width;
  const float* floats;        // [rows, width], unless there are halves.
  const EightHalves* halves;  // [rows, ceil(width / 8)], for kRounded only.
  bool is_gathered;           // Whether row r of the chain is row index[r] here.
  // For kSplit only. A channel's power of two brings it, and its weights, into fp16's range.
  const float* scales;
  const float* centres;  // Null, or [groups, width] to subtract first.
};

// Rows to add to the first stage's products: the weighted sum of `count` for each row of the chain.
struct ChainAddend {
  const EightHalves* rows;  // Null if there is no addend.
  int pieces;               // In a row.
  int count;
  const int32_t* index;  // [rows, count], or null for the chain's own rows. -1 makes a row NaN.
  const float* weights;  // [rows, count], or null for ones.
};

enum class ChainEpilogue {
  kNextLayer,
  kVariance,  // The squares of the outputs sum to the variance that the next stage divides by.
  kStore,
  kStoreLogSoftmax,  // Of at most kChainMaxClasses outputs.
  kMaximum,
};

// activation((x weight' + bias) / deviation + shift). Vectors are padded to whole chunks.
struct ChainStage {
  // [chunks][k_tiles][outputs of a chunk][64 inputs], in the 128-byte swizzle.
  const EightHalves* weights;
  int64_t weight_stride;  // Pieces from one group's weights to the next's, or 0 if shared.
  const float* bias;
  uint32_t bias_stride;  // Likewise.
  int k_tiles, chunks;
  float epsilon;       // What a kVariance stage adds to its sum.
  const float* shift;  // Null unless it follows a kVariance stage.
  ChainActivation activation;
  ChainEpilogue epilogue;
  bool repeats_outputs;  // Whether the next layer gets them twice; see ChainEncoding::kRepeated.
  int path;              // The launcher's choice of code for all that.

  ONECU_HOST_DEVICE const float* bias_of(uint32_t group) const {
    return bias + uint64_t{group} * bias_stride;
  }
};

// The rows from `first` to `last` all belong to one group.
struct ChainRun {
  int group, first, last;
};

struct ChainArgs {
  // If `group_size` is not 0, every group has that many rows, and `segments.offsets` is not read.
  Segments segments;
  int group_size;
  // Groups are cut into runs of `run_rows` rows, and a short run repeats its last row.
  int run_rows, run_count;

  ChainSource sources[kChainMaxSources];
  int source_count;
  const int32_t* index;  // A negative one makes its row NaN.
  ChainAddend addend;

  ChainStage stages[2 * kChainMaxLayers];
  int stage_count;
  // The stages' biases that differ between groups lie in these [groups, group_bias_width].
  const float* group_biases;
  int group_bias_width;

  // The stores fill one of these. kMaximum raises `floats`, which has a row for each group.
  int width;
  float* floats;
  EightHalves* halves;

  // If not null, the GPU's kernel does nothing unless this holds `expected` when it starts.
  const int* condition;
  int expected;

  // The launcher sets the rest. There is a list of `runs` only if the groups differ in size.
  const ChainRun* runs;
  int runs_in_group;
  uint32_t runs_divisor;  // Multiplying by this, and shifting, divides by runs_in_group.
  int runs_shift;
  const char* first_read;  // The matrix that a row's loader waits for first.
  int first_read_bytes;    // Of a row of it.
};

// A block's shape follows from the widest layer input alone, so no result depends on the batch.
struct ChainShape {
  int warpgroups;
  int k_tiles;  // The most that a stage may have.
  int chunk;    // The outputs of one product.

  // For a chain whose widest stage has `most_k_tiles`.
  static ChainShape of(int most_k_tiles) {
    if (most_k_tiles <= 2) return {4, 2, 64};
    return most_k_tiles <= 4 ? ChainShape{3, 4, 64} : ChainShape{2, 8, 128};
  }

  int tile_rows() const { return 64 * warpgroups; }
};

}  // namespace onecu
