// Rows do not meet before the weights' gradients, so a block takes 16 of them up through all the
// layers and down again, between two buffers in shared memory. A warp owns 32 columns of a layer at
// a time. Its weights stream through a ring of its own, which runs ahead into the next layer.
#include <algorithm>

#include "backends/cuda/mlp/directions.cuh"
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/round_trip.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace trip {

constexpr int kRows = 16;
constexpr int kRing = 4;
// Every block reads every weight twice. Past this many, a kernel for each layer is faster.
constexpr int64_t kMostWeights = 1 << 19;

// Of a buffer's rows. The extra 16 puts two neighbouring rows in different banks.
inline int stride_for(const MlpPassArgs& pass) {
  int widest = pass.layers[0].in;
  for (int i = 0; i < pass.layer_count; ++i) widest = std::max(widest, pass.layers[i].out);
  return padded_width(widest) + 16;
}

inline size_t shared_bytes(const MlpPassArgs& pass) {
  return (kWarps * kRing * kSquareFloats + 2 * kRows * stride_for(pass)) * sizeof(float);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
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
    ptx::wait_for_stages<kRing - 2>();
    __syncwarp();
    start_one(pass);
    return ring_ + started_ % kRing;
  }

 private:
  // Legs go forward through all layers, and then backward through all but the first.
  __device__ __forceinline__ void next_leg(const MlpPassArgs& pass) {
    left_ = threadIdx.x / 32 * kSide;
    for (; ++leg_ < 2 * pass.layer_count - 1;) {
      forward_ = leg_ < pass.layer_count;
      const MlpLayerArgs& layer = pass.layers[forward_ ? leg_ : 2 * pass.layer_count - 1 - leg_];
      weight_ = {layer.weight, layer.out, layer.in};
      if (left_ < (forward_ ? layer.out : layer.in)) return;
    }
    weight_.data = nullptr;
  }

  __device__ __forceinline__ void start_one(const MlpPassArgs& pass) {
    if (weight_.data != nullptr) {
      (ring_ + started_ % kRing).stage(weight_, forward_ ? left_ : term_, forward_ ? term_ : left_);
      term_ += kSide;
      if (term_ >= (forward_ ? weight_.columns : weight_.rows)) {
        term_ = 0;
        left_ += kWarps * kSide;
        if (left_ >= (forward_ ? weight_.rows : weight_.columns)) next_leg(pass);
      }
    }
    ptx::close_stage();
    ++started_;
  }

  Square ring_;
  unsigned started_ = 0;
  Matrix weight_{};
  bool forward_ = true;
  int leg_ = -1, left_ = 0, term_ = 0;
};

struct RowBuffers {
  float* from;
  float* to;
  int stride;
};

template <class Direction, bool kSplit>
__device__ __forceinline__ void cross(const MlpPassArgs& pass, int index, WeightStream& weights,
                                      RowBuffers& rows) {
  const MlpLayerArgs& layer = pass.layers[index];
  const int terms = Direction::terms(layer), columns = Direction::columns(layer);
  const int top = blockIdx.x * kRows + Lane::group();
  const int own = Lane::group() * rows.stride, lower = 8 * rows.stride;
  __syncthreads();
  for (int left = threadIdx.x / 32 * kSide; left < columns; left += kWarps * kSide) {
    typename Direction::Fetched fetched[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fetched[i] = Direction::fetch(pass, index, min(top + i / 2 * 8, pass.rows - 1),
                                    left + Lane::result_column(i % 2));
    }
    Patch<2, kSplit> patch;
#pragma unroll 1
    for (int first = 0; first < terms; first += kSide) {
      const Square square = weights.next(pass);
#pragma unroll
      for (int term = 0; term < kSide; term += kPatchTerms) {
        const float* upper = rows.from + own + first + term + Lane::term();
        const Four a[2] = {four_at(upper), four_at(upper + lower)};
        Four b[4];
        square.read<Direction::kTerms>(term, b);
        patch.add_product(a, b);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = top + i / 2 * 8, column = left + Lane::result_column(i % 2);
      Four result{};
      if (row < pass.rows)
        result =
            Direction::finish(pass, index, row, column, patch.result(i / 2, i % 2), fetched[i]);
      four_at(rows.to + own + i / 2 * lower + column) = result;
    }
  }
  rows = {rows.to, rows.from, rows.stride};
}
#endif

template <bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    round_trip_kernel(const MlpPassArgs pass, int stride) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  extern __shared__ Four buffers[];
  const Square rings{buffers[0].at};
  float* const from = (rings + kWarps * kRing).data;
  RowBuffers rows{from, from + kRows * stride, stride};
  ptx::wait_for_earlier_kernels();
  WeightStream weights(pass, rings + threadIdx.x / 32 * kRing);
  const int fours = padded_width(pass.layers[0].in) / 4;
  for (int i = threadIdx.x; i < kRows * fours; i += kThreads) {
    const int row = blockIdx.x * kRows + i / fours, column = i % fours * 4;
    four_at(from + i / fours * stride + column) =
        row < pass.rows ? take_input(pass, row, column) : Four{};
  }
  for (int i = 0; i < pass.layer_count; ++i) cross<Forward, kSplit>(pass, i, weights, rows);
  for (int i = pass.layer_count - 1; i > 0; --i) cross<Backward, kSplit>(pass, i, weights, rows);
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
  launch("mlp round trip",
         pass.split ? trip::round_trip_kernel<true> : trip::round_trip_kernel<false>,
         ceil_div(pass.rows, trip::kRows), trip::shared_bytes(pass), pass, trip::stride_for(pass));
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
