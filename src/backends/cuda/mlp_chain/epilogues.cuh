// What a chain does with the accumulators of each chunk of a stage's outputs.
//
// An epilogue lives for one stage. For each chunk in turn, fetch() runs while the products are in
// flight, and finish() after them. A stage may have few products to hide behind, so the common
// epilogues are classes of their own, with no branch and no address to work out in their loop.
#pragma once

#include "backends/cuda/mlp_chain/loader.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/float_maximum.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {

// Of each block of 32 channels, a thread holds eight neighbours in both its rows; see
// chain_channel_at.
template <int kChunk>
struct ChunkAccumulators {
  static constexpr int kBlocks = kChunk / 32;

  float values[kChunk / 2];

  __device__ __forceinline__ float& at(int block, int row, int channel) {
    return values[16 * block + channel / 2 * 4 + 2 * row + channel % 2];
  }
};

// Walks through a vector that has a value for each channel, a chunk at a time.
template <int kChunk>
class ChannelVector {
 public:
  __device__ explicit ChannelVector(const float* vector)
      : next_(ptx::materialize(reinterpret_cast<const float4*>(vector) + 2 * lane_pair())) {}

  // Loads as much of the chunk as there are registers for.
  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int i = 0; i < kFetched; ++i) fetched_[i] = load(i);
  }

  // Sets each accumulator x to combine(x, its row, its channel's value), and moves on.
  template <class Combine>
  __device__ __forceinline__ void apply(ChunkAccumulators<kChunk>& d, const Combine& combine) {
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) {
      const float4 v = i < kFetched ? fetched_[i % kFetched] : load(i);
      const float four[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        float& x = d.at(i / 2, j / 4, i % 2 * 4 + j % 4);
        x = combine(x, j / 4, four[j % 4]);
      }
    }
    next_ += kChunk / 4;
  }

  __device__ __forceinline__ void add_to(ChunkAccumulators<kChunk>& d) {
    apply(d, [](float x, int /*row*/, float value) { return x + value; });
  }

 private:
  static constexpr int kFetched = kChunk == 64 ? 4 : 1;

  __device__ __forceinline__ float4 load(int i) const { return __ldg(next_ + i / 2 * 8 + i % 2); }

  const float4* next_;
  float4 fetched_[kFetched];
};

// Rounds the accumulators into the stash, as the next layer's operands.
template <int kChunk, class Round>
__device__ __forceinline__ void stash_chunk(OperandStash stash, int chunk,
                                            const ChunkAccumulators<kChunk>& d,
                                            const Round& round) {
#pragma unroll
  for (int step = 0; step < kChunk / 16; ++step) {
    const float* x = d.values + 8 * step;
    stash[chunk * (kChunk / 16) + step] =
        make_uint4(round(x[0], x[1]), round(x[2], x[3]), round(x[4], x[5]), round(x[6], x[7]));
  }
}

template <int kChunk>
__device__ __forceinline__ void add_addend(const ChainAddend& addend, const RowState& rows,
                                           int chunk, ChunkAccumulators<kChunk>& d) {
#pragma unroll 1
  for (int term = 0; term < addend.count; ++term) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int index = addend_row(addend, rows.own.rows[row], term);
      const float given =
          addend.weights != nullptr
              ? __ldg(addend.weights + int64_t{rows.own.rows[row]} * addend.count + term)
              : 1.0F;
      const float weight = index < 0 ? NAN : given;
      const auto* pieces =
          reinterpret_cast<const uint4*>(addend.rows) + int64_t{max(index, 0)} * addend.pieces;
#pragma unroll
      for (int block = 0; block < kChunk / 32; ++block) {
        // Padded channels, which nothing reads, get the last piece again.
        const uint4 bits =
            __ldg(pieces + min(chunk * (kChunk / 8) + 4 * block + lane_pair(), addend.pieces - 1));
        const EightHalves values{{bits.x, bits.y, bits.z, bits.w}};
#pragma unroll
        for (int j = 0; j < 8; ++j) d.at(block, row, j) += weight * values[j];
      }
    }
  }
}

// A lane keeps half of its 2 * kKept maxima, and gives the others to the lane that keeps those.
template <int kKept>
__device__ __forceinline__ void exchange_maxima(float (&x)[8]) {
  const bool keeps_upper = (threadIdx.x & 4 * kKept) != 0;
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    const float theirs = __shfl_xor_sync(~0U, keeps_upper ? x[i] : x[i + kKept], 4 * kKept);
    x[i] = fmaxf(keeps_upper ? x[i + kKept] : x[i], theirs);
  }
}

// The channel of each block that warp_maxima gives this lane.
__device__ __forceinline__ int pooled_channel() { return 8 * lane_pair() + lane_row(); }

// The maxima over the warp's 16 rows, which are all of one group.
template <int kChunk>
__device__ __forceinline__ void warp_maxima(ChunkAccumulators<kChunk>& d,
                                            float (&maxima)[kChunk / 32]) {
#pragma unroll
  for (int block = 0; block < kChunk / 32; ++block) {
    float x[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) x[j] = fmaxf(d.at(block, 0, j), d.at(block, 1, j));
    exchange_maxima<4>(x), exchange_maxima<2>(x), exchange_maxima<1>(x);
    maxima[block] = x[0];
  }
}

// A hidden layer with a ReLU.
template <int kChunk, bool kIsNormalized>
class ReluEpilogue {
 public:
  __device__ ReluEpilogue(const ChainStage& stage, RowState& rows)
      : rows_(rows),
        bias_(stage.bias_of(rows.own.group)),
        shift_(kIsNormalized ? stage.shift : nullptr) {}

  __device__ __forceinline__ void fetch() { bias_.fetch(); }

  __device__ __forceinline__ void finish(int chunk, ChunkAccumulators<kChunk>& d) {
    bias_.add_to(d);
    rows_.check(d.at(0, 0, 0), d.at(0, 1, 0));
    if (kIsNormalized) {
      shift_.fetch();
      shift_.apply(d, [&](float x, int row, float shift) { return x * rows_.scales[row] + shift; });
    }
    stash_chunk(rows_.stash, chunk, d,
                [](float low, float high) { return ptx::relu_to_halves(low, high); });
  }

 private:
  RowState& rows_;
  ChannelVector<kChunk> bias_, shift_;
};

// Another epilogue, after the chain's addend.
template <int kChunk, class Rest>
struct AddendEpilogue {
  const ChainAddend& addend;
  const RowState& rows;
  Rest rest;

  __device__ __forceinline__ void fetch() {}
  __device__ __forceinline__ void finish(int chunk, ChunkAccumulators<kChunk>& d) {
    add_addend(addend, rows, chunk, d);
    rest.fetch();
    rest.finish(chunk, d);
  }
};

template <int kChunk>
class VarianceEpilogue {
 public:
  __device__ VarianceEpilogue(const ChainStage& stage, RowState& rows)
      : rows_(rows), bias_(stage.bias_of(rows.own.group)) {}

  __device__ __forceinline__ void fetch() { bias_.fetch(); }

  __device__ __forceinline__ void finish(int /*chunk*/, ChunkAccumulators<kChunk>& d) {
    bias_.add_to(d);
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) sums_[i % 4] += d.values[i] * d.values[i];
  }

  // After the last chunk.
  __device__ __forceinline__ void set_scales(float epsilon) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float sum = sums_[2 * row] + sums_[2 * row + 1];
      sum += __shfl_xor_sync(~0U, sum, 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      rows_.scales[row] = rsqrtf(sum + epsilon);
    }
    rows_.check(rows_.scales[0], rows_.scales[1]);
  }

 private:
  RowState& rows_;
  ChannelVector<kChunk> bias_;
  float sums_[4] = {};
};

// The maximum of a last layer with a ReLU or no activation. Its last addition, of the bias or of a
// LayerNorm's shift, keeps the order of a channel's values as the ReLU does, so both come after the
// maximum.
template <int kChunk, bool kIsNormalized>
class MaxEpilogue {
 public:
  __device__ MaxEpilogue(const ChainArgs& args, const ChainStage& stage, RowState& rows)
      : rows_(rows),
        bias_(kIsNormalized ? stage.bias_of(rows.own.group) : nullptr),
        late_(ptx::materialize((kIsNormalized ? stage.shift : stage.bias_of(rows.own.group)) +
                               pooled_channel())),
        to_(ptx::materialize(args.floats + int64_t{rows.own.group} * args.width +
                             pooled_channel())),
        width_(args.width),
        has_relu_(ptx::warp_uniform(stage.activation.kind) == ChainActivation::kRelu) {}

  __device__ __forceinline__ void fetch() {
    if (kIsNormalized) bias_.fetch();
  }

  __device__ __forceinline__ void finish(int chunk, ChunkAccumulators<kChunk>& d) {
    float late[kBlocks], maxima[kBlocks];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) late[block] = __ldg(late_ + 32 * block);
    if (kIsNormalized)
      bias_.apply(d, [&](float x, int row, float bias) { return (x + bias) * rows_.scales[row]; });
    rows_.check(d.at(0, 0, 0), d.at(0, 1, 0));
    const float zero_or_nan = rows_.zero_or_nan_of_warp();
    warp_maxima(d, maxima);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) maxima[block] += late[block] + zero_or_nan;
    if (has_relu_ && (chunk + 1) * kChunk <= width_) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        ptx::atomic_max_not_negative(to_ + 32 * block, ptx::max_nan(maxima[block], 0));
    } else {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        ptx::atomic_max(to_ + 32 * block, ptx::max_nan(maxima[block], has_relu_ ? 0 : -INFINITY),
                        chunk * kChunk + 32 * block + pooled_channel() < width_);
      }
    }
    late_ += kChunk, to_ += kChunk;
  }

 private:
  static constexpr int kBlocks = kChunk / 32;

  RowState& rows_;
  ChannelVector<kChunk> bias_;
  const float* late_;
  float* to_;
  const int width_;
  const bool has_relu_;
};

// Any stage but a variance. It loops over 64 channels at a time, which keeps its code short.
class GeneralEpilogue {
  static constexpr int kChunk = 64;

 public:
  __device__ GeneralEpilogue(const ChainArgs& args, const ChainStage& stage, RowState& rows,
                             bool has_addend)
      : args_(args),
        stage_(stage),
        rows_(rows),
        has_addend_(has_addend),
        bias_(stage.bias_of(rows.own.group)) {}

  __device__ __forceinline__ void fetch() {}

  template <int kWhole>
  __device__ __forceinline__ void finish(int chunk, ChunkAccumulators<kWhole>& d) {
#pragma unroll 1
    for (int part = 0; part < kWhole / kChunk; ++part) {
      // Only a next layer reads the padding.
      if (part > 0 && stage_.epilogue != ChainEpilogue::kNextLayer &&
          chunk * kWhole + part * kChunk >= args_.width)
        return;
      ChunkAccumulators<kChunk> front;
#pragma unroll
      for (int i = 0; i < kChunk / 2; ++i)
        front.values[i] = d.values[i], d.values[i] = d.values[kWhole / 2 - kChunk / 2 + i];
      finish_part(chunk * (kWhole / kChunk) + part, front);
    }
  }

 private:
  __device__ __forceinline__ void finish_part(int chunk, ChunkAccumulators<kChunk>& d) {
    bias_.fetch();
    bias_.add_to(d);
    if (has_addend_) add_addend(args_.addend, rows_, chunk, d);
    rows_.check(d.at(0, 0, 0), d.at(0, 1, 0));
    if (stage_.shift != nullptr) {
      ChannelVector<kChunk> shifts(stage_.shift + chunk * kChunk);
      shifts.fetch();
      shifts.apply(d, [&](float x, int row, float shift) { return x * rows_.scales[row] + shift; });
    }
    stage_.activation.apply(d.values);
    if (stage_.epilogue == ChainEpilogue::kNextLayer) {
      stash_chunk(rows_.stash, chunk, d,
                  [](float low, float high) { return rounded_pair(low, high); });
    } else if (stage_.epilogue == ChainEpilogue::kMaximum) {
      raise_maxima(chunk * kChunk + pooled_channel(), d);
    } else if (chunk * kChunk < args_.width) {
      if (stage_.epilogue == ChainEpilogue::kStoreLogSoftmax)
        args_.width <= 32 ? log_softmax<1>(d) : log_softmax<kChunk / 32>(d);
      store(chunk * kChunk + 8 * lane_pair(), d);
    }
  }

  __device__ __forceinline__ void raise_maxima(int channel, ChunkAccumulators<kChunk>& d) const {
    float maxima[kChunk / 32];
    warp_maxima(d, maxima);
    const float zero_or_nan = rows_.zero_or_nan_of_warp();
    float* to = args_.floats + int64_t{rows_.own.group} * args_.width + channel;
#pragma unroll
    for (int block = 0; block < kChunk / 32; ++block) {
      ptx::atomic_max(to + 32 * block, maxima[block] + zero_or_nan,
                      channel + 32 * block < args_.width);
    }
  }

  // The four lanes that share a row hold all its channels, in the first kBlocks blocks.
  template <int kBlocks>
  __device__ __forceinline__ void log_softmax(ChunkAccumulators<kChunk>& d) const {
    static_assert(kChunk == kChainMaxClasses, "");
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float greatest = -INFINITY, sum = 0;
#pragma unroll
      for (int i = 0; i < 8 * kBlocks; ++i) {
        float& x = d.at(i / 8, row, i % 8);
        if (i / 8 * 32 + i % 8 + 8 * lane_pair() >= args_.width) x = -INFINITY;
        greatest = fmaxf(greatest, x);
      }
      for (int lanes = 1; lanes < 4; lanes *= 2)
        greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, lanes));
#pragma unroll
      for (int i = 0; i < 8 * kBlocks; ++i) sum += __expf(d.at(i / 8, row, i % 8) -= greatest);
      for (int lanes = 1; lanes < 4; lanes *= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
      const float log_sum = __logf(sum);
#pragma unroll
      for (int i = 0; i < 8 * kBlocks; ++i) d.at(i / 8, row, i % 8) -= log_sum;
    }
  }

  __device__ __forceinline__ void store(int first_channel, ChunkAccumulators<kChunk>& d) const {
    const int width = args_.width;
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) {
      const int block = i / 2, channel = first_channel + 32 * block;
      const int64_t row = rows_.own.rows[i % 2];
      if (channel >= width) break;
      float x[8];
#pragma unroll
      for (int j = 0; j < 8; ++j)
        x[j] = d.at(block, i % 2, j) + ((rows_.spoiled >> i % 2 & 1) != 0 ? NAN : 0);
      if (args_.halves != nullptr) {
        args_.halves[row * ((width + 7) / 8) + channel / 8] = EightHalves::rounded(x);
      } else if (width % 8 == 0) {
        auto* to = reinterpret_cast<float4*>(args_.floats + row * width + channel);
        to[0] = make_float4(x[0], x[1], x[2], x[3]), to[1] = make_float4(x[4], x[5], x[6], x[7]);
      } else {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          if (channel + j < width) args_.floats[row * width + channel + j] = x[j];
        }
      }
    }
  }

  const ChainArgs& args_;
  const ChainStage& stage_;
  RowState& rows_;
  const bool has_addend_;
  ChannelVector<kChunk> bias_;
};

}  // namespace cuda
}  // namespace onecu
#endif
