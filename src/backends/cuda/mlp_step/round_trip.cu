// Rows do not meet before the weights' gradients, so a block takes 16 of them up through all the
// layers and down again, between two buffers in shared memory. A warp owns 32 columns of a layer at
// a time. Its weights stream through a ring of its own, which runs ahead into the next layer.
#include <algorithm>

#include "backends/cuda/mlp_step/directions.cuh"
#include "backends/cuda/mlp_step/patch.cuh"
#include "backends/cuda/mlp_step/round_trip.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace trip {

constexpr int kRows = 16;
constexpr int kRing = 3;
// Every block reads every weight twice. Past this many, a kernel for each layer is faster.
constexpr int64_t kMostWeights = 1 << 19;

// A buffer holds its rows as the lanes' operands, ready to multiply: two floats for each value.
inline int buffer_floats(const MlpPassArgs& pass) {
  int widest = pass.layers[0].in;
  for (int i = 0; i < pass.layer_count; ++i) widest = std::max(widest, pass.layers[i].out);
  return 2 * kRows * padded_width(widest);
}

inline size_t shared_bytes(const MlpPassArgs& pass) {
  return kRing * kStageBytes + 2 * buffer_floats(pass) * sizeof(float);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// The squares of a product that a warp takes: columns from `left`, and of each the terms from
// `first`. If there is only one square's worth of columns, the warps share its terms.
struct WarpShare {
  bool of_terms;
  int left, first, step;

  __device__ explicit WarpShare(int columns)
      : of_terms(columns <= kSide),
        left(of_terms ? 0 : own_warp() * kSide),
        first(of_terms ? own_warp() * kSide : 0),
        step(of_terms ? kWarps * kSide : kSide) {}
};

// A warp's squares of weights, in the order in which it uses them.
class WeightStream {
 public:
  __device__ __forceinline__ WeightStream(const MlpPassArgs& pass, Square ring) : ring_(ring) {
    next_leg(pass);
#pragma unroll 1
    for (int i = 1; i < kRing; ++i) start_one(pass);
  }

  // The square before it must have been read.
  __device__ __forceinline__ Square next(const MlpPassArgs& pass) {
    ptx::wait_until_copy_groups_left<kRing - 2>();
    __syncwarp();
    start_one(pass);
    return ring_ + started_ % kRing;
  }

 private:
  // Legs go forward through all layers, and then backward through all but the first.
  __device__ __forceinline__ void next_leg(const MlpPassArgs& pass) {
    for (; ++leg_ < 2 * pass.layer_count - 1;) {
      forward_ = leg_ < pass.layer_count;
      const MlpLayerArgs& layer = pass.layers[forward_ ? leg_ : 2 * pass.layer_count - 1 - leg_];
      weight_ = {layer.weight, layer.out, layer.in};
      const WarpShare share(forward_ ? layer.out : layer.in);
      left_ = share.left, term_ = share.first, step_ = share.step;
      if (forward_ ? left_ < layer.out && term_ < layer.in : left_ < layer.in && term_ < layer.out)
        return;
    }
    weight_.data = nullptr;
  }

  __device__ __forceinline__ void start_one(const MlpPassArgs& pass) {
    if (weight_.data != nullptr) {
      (ring_ + started_ % kRing).stage(weight_, forward_ ? left_ : term_, forward_ ? term_ : left_);
      term_ += step_;
      if (term_ >= (forward_ ? weight_.columns : weight_.rows)) {
        term_ = 0;
        left_ += kWarps * kSide;
        if (left_ >= (forward_ ? weight_.rows : weight_.columns)) next_leg(pass);
      }
    }
    ptx::close_copy_group();
    ++started_;
  }

  Square ring_;
  unsigned started_ = 0;
  Matrix weight_{};
  bool forward_ = true;
  int leg_ = -1, left_ = 0, term_ = 0, step_ = 0;
};

// A lane's results are just the terms that it supplies to the next layer, in every warp.
template <bool kSplit>
struct RowBuffer {
  uint4* lanes_own;

  __device__ __forceinline__ void write(int first_term, const Four& upper,
                                        const Four& lower) const {
    const LeftOperand operand = left_operand<kSplit>(upper, lower);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      at(first_term, k) = operand.high[k];
      if (kSplit) at(first_term, 2 + k) = operand.pairs[k];
    }
  }

  __device__ __forceinline__ LeftOperand read(int first_term) const {
    return {{at(first_term, 0), at(first_term, 1)}, {at(first_term, 2), at(first_term, 3)}};
  }

  // Uses the buffer to add the sums of the first `warps` warps into the first one's.
  __device__ __forceinline__ void add_up(float (&sums)[16], int warps) const {
    const auto slot = [&](int warp, int i) -> Four& {
      return reinterpret_cast<Four&>(at(warp * kStepTerms, i));
    };
    const int own = own_warp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (own < warps)
        slot(own, i) = {{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
    }
    __syncthreads();
    for (int warp = 1; own == 0 && warp < warps; ++warp) {
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i] += slot(warp, i / 4).at[i % 4];
    }
  }

  __device__ uint4& at(int first_term, int part) const {
    return lanes_own[8 * first_term + 32 * part];
  }
};

// From `from` to `to`, which then change places.
template <class Direction, bool kSplit>
__device__ __forceinline__ void cross(const MlpPassArgs& pass, int index, WeightStream& weights,
                                      RowBuffer<kSplit>& from, RowBuffer<kSplit>& to) {
  const MlpLayerArgs& layer = pass.layers[index];
  const int terms = Direction::terms(layer), columns = Direction::columns(layer);
  const int top = blockIdx.x * kRows + Lane::group();
  const WarpShare share(columns);
  const LineReader<Direction::kTerms> reader;
  __syncthreads();
  for (int left = share.left; left < columns; left += kWarps * kSide) {
    typename Direction::Fetched fetched[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fetched[i / 2][i % 2] = Direction::fetch(pass, index, min(top + i % 2 * 8, pass.rows - 1),
                                               left + Lane::result_column(i / 2));
    }
    LongSum<Patch<2, kSplit>, kSplit> sum;
#pragma unroll 1
    for (int first = share.first; first < terms; first += share.step) {
      const Square square = weights.next(pass);
#pragma unroll
      for (int term = 0; term < kSide; term += kStepTerms) {
        const LeftOperand rows = from.read(first + term);
        Four lines[4];
        reader.read(square, term, lines);
        sum.recent.add_product(&rows, lines);
      }
      sum.end_stage(first / kSide);
    }
    Patch<2, kSplit> patch = sum.total();
    if (share.of_terms) {
      to.add_up(patch.sums, min((terms - 1) / kSide + 1, kWarps));
      if (share.first > 0) break;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Four results[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (top + 8 * i >= pass.rows) break;
        results[i] = Direction::finish(pass, index, top + 8 * i, left + Lane::result_column(half),
                                       patch.result(i, half), fetched[half][i]);
      }
      to.write(left + half * kStepTerms, results[0], results[1]);
    }
  }
  const RowBuffer<kSplit> free = from;
  from = to;
  to = free;
}
#endif

template <bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    round_trip_kernel(const MlpPassArgs pass, int floats_each) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const int warp = own_warp();
  const Square rings{block_memory()};
  RowBuffer<kSplit> from{reinterpret_cast<uint4*>((rings + kWarps * kRing).data) +
                         threadIdx.x % 32};
  RowBuffer<kSplit> to{from.lanes_own + floats_each / 4};
  ptx::wait_for_earlier_kernels();
  WeightStream weights(pass, rings + warp * kRing);
  const int top = blockIdx.x * kRows + Lane::group();
  for (int term = warp * kStepTerms; term < padded_width(pass.layers[0].in);
       term += kWarps * kStepTerms) {
    // Rows past the batch take its last one again, so that no load waits for a branch.
    const int upper = min(top, pass.rows - 1), lower = min(top + 8, pass.rows - 1);
    const int column = term + Lane::term();
    const Four inputs[2] = {input_of(pass, upper, column), input_of(pass, lower, column)};
    from.write(term, inputs[0], inputs[1]);
    if (top < pass.rows) keep_input(pass, upper, column, inputs[0]);
    if (top + 8 < pass.rows) keep_input(pass, lower, column, inputs[1]);
  }
  for (int i = 0; i < pass.layer_count; ++i) cross<Forward>(pass, i, weights, from, to);
  for (int i = pass.layer_count - 1; i > 0; --i) cross<Backward>(pass, i, weights, from, to);
#endif
}

}  // namespace trip

bool suits_round_trip(const MlpPassArgs& pass) {
  int64_t weights = 0;
  for (int i = 0; i < pass.layer_count; ++i)
    weights += int64_t{pass.layers[i].in} * pass.layers[i].out;
  return weights <= trip::kMostWeights &&
         trip::shared_bytes(pass) <= gpu_info().shared_bytes_per_block;
}

void round_trip(const MlpPassArgs& pass) {
  launch(
      "mlp round trip", pass.split ? trip::round_trip_kernel<true> : trip::round_trip_kernel<false>,
      ceil_div(pass.rows, trip::kRows), trip::shared_bytes(pass), pass, trip::buffer_floats(pass));
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
