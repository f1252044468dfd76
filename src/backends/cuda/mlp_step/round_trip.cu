// The rows of a batch are independent until the weights' gradients are summed. So a block takes 16
// rows forward through all layers and backward again, between two buffers in shared memory. A warp
// owns 32 columns of a layer at a time. Its weights stream through its own ring of buffers, which
// runs ahead into the next layer.
//
// It has its own mainloop because that stream must not stop between layers. On an H100, a step of
// 23-256-256-256-1 on 1,024 rows takes 44 us with it and weight_step, and 163 us with the plain
// ops.
#include <algorithm>

#include "backends/cuda/mlp_step/epilogues.cuh"
#include "backends/cuda/mlp_step/round_trip.h"
#include "backends/cuda/mlp_step/warp_tile.cuh"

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
// The squares of weights that a warp takes in one product: it starts at column `left`, and at k =
// `first`. If the product has only 32 columns, the warps split k instead.
struct WarpShare {
  bool splits_k;
  int left, first, step;

  __device__ explicit WarpShare(int columns)
      : splits_k(columns <= kSide),
        left(splits_k ? 0 : warp_index() * kSide),
        first(splits_k ? warp_index() * kSide : 0),
        step(splits_k ? kWarps * kSide : kSide) {}
};

// A warp's squares of weights, in the order in which it uses them.
class WeightStream {
 public:
  __device__ __forceinline__ WeightStream(const MlpPassArgs& pass, Square ring) : ring_(ring) {
    next_product(pass);
#pragma unroll 1
    for (int i = 1; i < kRing; ++i) start_one(pass);
  }

  // The square before it must have been read.
  __device__ __forceinline__ Square next(const MlpPassArgs& pass) {
    ptx::cp_async_wait_group<kRing - 2>();
    __syncwarp();
    start_one(pass);
    return ring_ + started_ % kRing;
  }

 private:
  // The products go forward through all layers, and then backward through all but the first.
  __device__ __forceinline__ void next_product(const MlpPassArgs& pass) {
    for (; ++product_ < 2 * pass.layer_count - 1;) {
      forward_ = product_ < pass.layer_count;
      const MlpLayerArgs& layer =
          pass.layers[forward_ ? product_ : 2 * pass.layer_count - 1 - product_];
      weight_ = {layer.weight, layer.out, layer.in};
      const WarpShare share(forward_ ? layer.out : layer.in);
      left_ = share.left, k_ = share.first, step_ = share.step;
      if (forward_ ? left_ < layer.out && k_ < layer.in : left_ < layer.in && k_ < layer.out)
        return;
    }
    weight_.data = nullptr;
  }

  __device__ __forceinline__ void start_one(const MlpPassArgs& pass) {
    if (weight_.data != nullptr) {
      (ring_ + started_ % kRing).stage(weight_, forward_ ? left_ : k_, forward_ ? k_ : left_);
      k_ += step_;
      if (k_ >= (forward_ ? weight_.columns : weight_.rows)) {
        k_ = 0;
        left_ += kWarps * kSide;
        if (left_ >= (forward_ ? weight_.rows : weight_.columns)) next_product(pass);
      }
    }
    ptx::cp_async_commit_group();
    ++started_;
  }

  Square ring_;
  unsigned started_ = 0;
  Matrix weight_{};
  bool forward_ = true;
  int product_ = -1, left_ = 0, k_ = 0, step_ = 0;
};

// The block's 16 rows, as fragments. The results that a lane holds are exactly the operands that
// the same lane of every warp needs for the next layer, so no shuffle is needed.
template <bool kSplit>
struct RowBuffer {
  uint4* lanes_own;

  __device__ __forceinline__ void write(int first_k, const Float4& upper,
                                        const Float4& lower) const {
    const LeftOperand operand = left_operand<kSplit>(upper, lower);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      at(first_k, half) = operand.high[half];
      if (kSplit) at(first_k, 2 + half) = operand.pairs[half];
    }
  }

  __device__ __forceinline__ LeftOperand read(int first_k) const {
    return {{at(first_k, 0), at(first_k, 1)}, {at(first_k, 2), at(first_k, 3)}};
  }

  // Uses the buffer to add the accumulators of the first `warps` warps into the first one's.
  __device__ __forceinline__ void add_up(float (&accumulators)[16], int warps) const {
    const auto slot = [&](int warp, int i) -> Float4& {
      return reinterpret_cast<Float4&>(at(warp * kStepK, i));
    };
    const int own = warp_index();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (own < warps)
        slot(own, i) = {{accumulators[4 * i], accumulators[4 * i + 1], accumulators[4 * i + 2],
                         accumulators[4 * i + 3]}};
    }
    __syncthreads();
    for (int warp = 1; own == 0 && warp < warps; ++warp) {
#pragma unroll
      for (int i = 0; i < 16; ++i) accumulators[i] += slot(warp, i / 4).at[i % 4];
    }
  }

  __device__ uint4& at(int first_k, int part) const { return lanes_own[8 * first_k + 32 * part]; }
};

// One product and its epilogue. It reads `from` and writes `to`, and then swaps them.
template <class Epilogue, bool kSplit>
__device__ __forceinline__ void run_layer(const MlpPassArgs& pass, int index, WeightStream& weights,
                                          RowBuffer<kSplit>& from, RowBuffer<kSplit>& to) {
  const MlpLayerArgs& layer = pass.layers[index];
  const int k_extent = Epilogue::k_extent(layer), columns = Epilogue::columns(layer);
  const int top = blockIdx.x * kRows + Lane::group();
  const WarpShare share(columns);
  const LineReader<Epilogue::kWeightAxis> reader{};
  __syncthreads();
  for (int left = share.left; left < columns; left += kWarps * kSide) {
    typename Epilogue::Fetched fetched[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fetched[i / 2][i % 2] = Epilogue::fetch(pass, index, min(top + i % 2 * 8, pass.rows - 1),
                                              left + Lane::result_column(i / 2));
    }
    PromotedAccumulators<WarpTile<2, kSplit>, kSplit> sum;
#pragma unroll 1
    for (int first = share.first; first < k_extent; first += share.step) {
      const Square square = weights.next(pass);
#pragma unroll
      for (int k = 0; k < kSide; k += kStepK) {
        const LeftOperand rows = from.read(first + k);
        Float4 lines[4];
        reader.read(square, k, lines);
        sum.recent.add_product(&rows, lines);
      }
      sum.end_stage(first / kSide);
    }
    WarpTile<2, kSplit> tile = sum.total();
    if (share.splits_k) {
      to.add_up(tile.accumulators, min((k_extent - 1) / kSide + 1, kWarps));
      if (share.first > 0) break;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Float4 results[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (top + 8 * i >= pass.rows) break;
        results[i] = Epilogue::finish(pass, index, top + 8 * i, left + Lane::result_column(half),
                                      tile.result(i, half), fetched[half][i]);
      }
      to.write(left + half * kStepK, results[0], results[1]);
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
  const int warp = warp_index();
  const Square rings{dynamic_shared_memory()};
  RowBuffer<kSplit> from{reinterpret_cast<uint4*>((rings + kWarps * kRing).data) +
                         threadIdx.x % 32};
  RowBuffer<kSplit> to{from.lanes_own + floats_each / 4};
  ptx::wait_for_earlier_kernels();
  WeightStream weights(pass, rings + warp * kRing);
  const int top = blockIdx.x * kRows + Lane::group();
  for (int k = warp * kStepK; k < padded_width(pass.layers[0].in); k += kWarps * kStepK) {
    // Rows past the batch take its last one again, so that no load waits for a branch.
    const int upper = min(top, pass.rows - 1), lower = min(top + 8, pass.rows - 1);
    const int column = k + Lane::k();
    const Float4 inputs[2] = {input_of(pass, upper, column), input_of(pass, lower, column)};
    from.write(k, inputs[0], inputs[1]);
    if (top < pass.rows) keep_input(pass, upper, column, inputs[0]);
    if (top + 8 < pass.rows) keep_input(pass, lower, column, inputs[1]);
  }
  for (int i = 0; i < pass.layer_count; ++i) run_layer<ForwardEpilogue>(pass, i, weights, from, to);
  for (int i = pass.layer_count - 1; i > 0; --i)
    run_layer<BackwardEpilogue>(pass, i, weights, from, to);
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
