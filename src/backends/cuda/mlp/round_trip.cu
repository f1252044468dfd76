// Rows do not meet before the weights' gradients, so a block takes 16 of them up through all the
// layers and down again, between two buffers in shared memory. A warp owns 32 columns of a layer at
// a time, and its weights go from L2 straight to registers, a few batches of terms ahead of their
// use.
#include <algorithm>

#include "backends/cuda/mlp/directions.cuh"
#include "backends/cuda/mlp/launch.cuh"
#include "backends/cuda/mlp/round_trip.h"

namespace onecu {
namespace cuda {
namespace mlp {
namespace trip {

constexpr int kRows = 16;
// Every block reads every weight twice. Past this many, a kernel for each layer is faster.
constexpr int64_t kMostWeights = 1 << 19;

// Of a buffer's rows. The extra 16 puts two neighbouring rows in different banks.
inline int stride_for(const MlpPassArgs& pass) {
  int widest = pass.layers[0].in;
  for (int i = 0; i < pass.layer_count; ++i) widest = std::max(widest, pass.layers[i].out);
  return padded_width(widest) + 16;
}

inline size_t shared_bytes(const MlpPassArgs& pass) {
  return 2 * kRows * stride_for(pass) * sizeof(float);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Past the weight's edge it holds other weights, which meet zeros or give columns that are zeroed.
template <class Direction, bool kAligned>
struct WeightBatch {
  static constexpr int kSteps = 2;
  static constexpr int kTerms = kSteps * kPatchTerms;
  static_assert(kTerms == padded_width(1), "a buffer's rows must hold whole batches");

  Four steps[kSteps][4];

  __device__ __forceinline__ void load(const MlpLayerArgs& layer, int left, int first_term) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int term = first_term + step * kPatchTerms + Lane::term();
      const int column = left + Lane::column();
      const int top = Direction::kTermsAlongRows ? column : term;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned start = min(top + i, layer.out - 1) * layer.in;
        const unsigned along = Direction::kTermsAlongRows ? term : column;
        steps[step][i] = four_of<kAligned>(layer.weight, start + along, start + layer.in);
      }
    }
  }

  template <class Sums>
  __device__ __forceinline__ void multiply(Sums& patch, const float* from, int stride,
                                           int first_term) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float* own =
          from + Lane::row() * stride + first_term + step * kPatchTerms + Lane::term();
      const Four rows[2] = {four_at(own), four_at(own + 8 * stride)};
      if (!Direction::kTermsAlongRows) transpose(steps[step]);
      patch.add_product(rows, steps[step]);
    }
  }
};

// Its barrier, which waits for `from`, comes after the first loads have been started.
template <class Direction, bool kAligned, bool kSplit>
__device__ __forceinline__ void cross(const MlpPassArgs& pass, int index, const float* from,
                                      float* to, int stride) {
  using Batch = WeightBatch<Direction, kAligned>;
  constexpr int kAhead = kAligned ? 3 : 1;
  const MlpLayerArgs& layer = pass.layers[index];
  const int terms = Direction::terms(layer), columns = Direction::columns(layer);
  const int top = blockIdx.x * kRows;
  for (int first = 0; first < columns; first += kWarps * kPatchColumns) {
    const int left = first + threadIdx.x / 32 * kPatchColumns;
    Batch ahead[kAhead];
    typename Direction::Fetched fetched[4];
    if (left < columns) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i * Batch::kTerms < terms) ahead[i].load(layer, left, i * Batch::kTerms);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = min(top + Lane::row() + i / 2 * 8, pass.rows - 1);
        fetched[i] = Direction::fetch(pass, index, row, left + Lane::result_column(i % 2));
      }
    }
    if (first == 0) __syncthreads();
    if (left >= columns) break;

    Patch<2, kSplit> patch;
    for (int term = 0; term < terms;) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i, term += Batch::kTerms) {
        if (term >= terms) break;
        ahead[i].multiply(patch, from, stride, term);
        const int later = term + kAhead * Batch::kTerms;
        if (later < terms) ahead[i].load(layer, left, later);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = Lane::row() + i / 2 * 8, column = left + Lane::result_column(i % 2);
      Four result{};
      if (top + row < pass.rows) {
        result = Direction::finish(pass, index, top + row, column, patch.result(i / 2, i % 2),
                                   fetched[i]);
      }
      four_at(to + row * stride + column) = result;
    }
  }
}

template <class Direction, bool kSplit>
__device__ __forceinline__ void cross(const MlpPassArgs& pass, int index, float*& from, float*& to,
                                      int stride) {
  if (pass.layers[index].in % 4 == 0) {
    cross<Direction, true, kSplit>(pass, index, from, to, stride);
  } else {
    cross<Direction, false, kSplit>(pass, index, from, to, stride);
  }
  float* const read = from;
  from = to;
  to = read;
}
#endif

template <bool kSplit>
__global__ void __launch_bounds__(kThreads, 1)
    round_trip_kernel(const MlpPassArgs pass, int stride) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  extern __shared__ Four buffers[];
  float* from = buffers[0].at;
  float* to = from + kRows * stride;
  ptx::wait_for_earlier_kernels();
  const int fours = padded_width(pass.layers[0].in) / 4;
  for (int i = threadIdx.x; i < kRows * fours; i += kThreads) {
    const int row = blockIdx.x * kRows + i / fours, column = i % fours * 4;
    four_at(from + i / fours * stride + column) =
        row < pass.rows ? take_input(pass, row, column) : Four{};
  }
  for (int i = 0; i < pass.layer_count; ++i) cross<Forward, kSplit>(pass, i, from, to, stride);
  for (int i = pass.layer_count - 1; i > 0; --i) cross<Backward, kSplit>(pass, i, from, to, stride);
#endif
}

}  // namespace trip

bool suits_round_trip(const MlpPassArgs& pass) {
  int64_t weights = 0;
  for (int i = 0; i < pass.layer_count; ++i)
    weights += int64_t{pass.layers[i].in} * pass.layers[i].out;
  return weights <= trip::kMostWeights && trip::shared_bytes(pass) <= kMostSharedBytes;
}

void round_trip(const MlpPassArgs& pass) {
  launch("mlp round trip",
         pass.split ? trip::round_trip_kernel<true> : trip::round_trip_kernel<false>,
         ceil_div(pass.rows, trip::kRows), trip::shared_bytes(pass), pass, trip::stride_for(pass));
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
