// These products are short, so the plan is for latency. A cluster owns 16 columns, and its warps
// share out the rows, 32 each, and k, 16 at a time. Operands go straight from memory into the
// fragments of mma.sync, each as two tf32 numbers, which keep 20 of its bits. The weights are
// fetched while the kernel before still runs. The warps' sums are then added in a fixed order, and
// one warp gets all rows of a column, which is what a BatchNorm needs.
#include "backends/cuda/head/head_training.h"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/cluster.cuh"
#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/prefetch.cuh"
#include "backends/cuda/tile/float_vector.cuh"
#include "backends/cuda/tile/lanes.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace head_training {

constexpr int kColumns = 16;
constexpr int kWarps = kColumns;
constexpr int kThreads = 32 * kWarps;
constexpr int kStep = 16;
constexpr int kMostGroups = kMostHeadTrainingRows / 32;
constexpr int kMostSplits = 8;

// A lane's entries of one column: rows lane, lane + 32, and so on. Rows past the end are zeros.
template <int kGroups>
struct Column {
  __device__ Column(const HeadProduct& product, int column)
      : number(column), rows(product.rows), stride(product.columns) {}

  __device__ bool has(int i) const { return threadIdx.x % 32 + 32 * i < rows; }
  __device__ int place(int i) const { return (threadIdx.x % 32 + 32 * i) * stride + number; }
  __device__ static bool is_first_lane() { return threadIdx.x % 32 == 0; }

  template <class Term>
  __device__ __forceinline__ float sum(const Term& term) const {
    float own = 0;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) own += has(i) ? term(i) : 0.0F;
    return sum_among_lanes<32>(own);
  }

  int number, rows, stride;
};

// An epilogue's load() comes before the sums are gathered, so that its latency is hidden.
struct AddBias {
  const float *bias, *addend;

  template <int kGroups>
  __device__ float2 load(const Column<kGroups>& column) const {
    return {bias != nullptr ? bias[column.number] : 0.0F,
            addend != nullptr ? addend[column.number] : 0.0F};
  }

  template <int kGroups>
  __device__ __forceinline__ void finish(const Column<kGroups>& column, float2 loaded,
                                         float (&sums)[kGroups], float* result) const {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (column.has(i)) result[column.place(i)] = sums[i] + loaded.x + loaded.y;
    }
  }
};

struct Normalize {
  const float* bias;
  HeadNorm norm;

  struct Loaded {
    float bias, gamma, beta, running_mean, running_variance;
  };

  template <int kGroups>
  __device__ Loaded load(const Column<kGroups>& column) const {
    const int c = column.number;
    return {bias[c], norm.gamma[c], norm.beta[c], norm.running_mean[c], norm.running_variance[c]};
  }

  template <int kGroups>
  __device__ __forceinline__ void finish(const Column<kGroups>& column, const Loaded& own,
                                         float (&x)[kGroups], float* /*result*/) const {
#pragma unroll
    for (float& value : x) value += own.bias;
    const float mean = column.sum([&](int i) { return x[i]; }) / column.rows;
    const float squares = column.sum([&](int i) { return (x[i] - mean) * (x[i] - mean); });
    const float inverse = 1 / sqrtf(squares / column.rows + norm.eps);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (!column.has(i)) break;
      norm.x[column.place(i)] = x[i];
      norm.y[column.place(i)] = relu((x[i] - mean) * (inverse * own.gamma) + own.beta);
    }
    if (!column.is_first_lane()) return;
    const int c = column.number;
    norm.statistics[c] = mean;
    norm.statistics[column.stride + c] = inverse;
    norm.running_mean[c] = own.running_mean + norm.momentum * (mean - own.running_mean);
    norm.running_variance[c] =
        own.running_variance + norm.momentum * (squares / (column.rows - 1) - own.running_variance);
  }
};

struct NormalizeBackward {
  HeadNorm norm;
  float *gamma_gradient, *beta_gradient;

  template <int kGroups>
  struct Loaded {
    float gamma, mean, inverse, x[kGroups], y[kGroups];
  };

  template <int kGroups>
  __device__ __forceinline__ Loaded<kGroups> load(const Column<kGroups>& column) const {
    const int c = column.number;
    Loaded<kGroups> own{
        norm.gamma[c], norm.statistics[c], norm.statistics[column.stride + c], {}, {}};
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (column.has(i)) own.x[i] = norm.x[column.place(i)], own.y[i] = norm.y[column.place(i)];
    }
    return own;
  }

  template <int kGroups>
  __device__ __forceinline__ void finish(const Column<kGroups>& column, const Loaded<kGroups>& own,
                                         float (&dy)[kGroups], float* dx) const {
    const auto gated = [&](int i) { return own.y[i] <= 0 ? 0.0F : dy[i]; };
    const auto normalized = [&](int i) { return (own.x[i] - own.mean) * own.inverse; };
    const float total = column.sum(gated);
    const float along = column.sum([&](int i) { return gated(i) * normalized(i); });
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (!column.has(i)) break;
      const float rest = gated(i) - (total + normalized(i) * along) / column.rows;
      dx[column.place(i)] = rest * own.gamma * own.inverse;
    }
    if (!column.is_first_lane()) return;
    beta_gradient[column.number] = total;
    gamma_gradient[column.number] = along;
  }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
// A lane takes four neighbouring values of k, since a sum's order is free.
struct StepWeights {
  __device__ __forceinline__ StepWeights(const HeadProduct& product, int first_k) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = blockIdx.x * kColumns + lane_row() + i / 4 * 8;
      const int k = first_k + 4 * lane_pair() + i % 4;
      const float* at = product.weight + column * product.column_stride + k * product.depth_stride;
      values[i / 4].at[i % 4] = column < product.columns && k < product.depth ? __ldg(at) : 0.0F;
    }
  }

  Float4 values[2];
};

// A step's weights are 16 runs of 16, whichever way the matrix lies.
__device__ __forceinline__ void prefetch_weights(const HeadProduct& product, int first_k) {
  const int run = threadIdx.x % 32 / 2, within = threadIdx.x % 2 * 8;
  const int column = blockIdx.x * kColumns + (product.depth_stride == 1 ? run : within);
  const int k = first_k + (product.depth_stride == 1 ? within : run);
  if (column < product.columns && k < product.depth)
    ptx::prefetch_to_l2(product.weight + column * product.column_stride + k * product.depth_stride);
}

__device__ __forceinline__ Float4 four_inputs(const HeadProduct& product, int row, int k) {
  const float* at = product.input + row * product.depth + k;
  Float4 four{};
  if (product.depth % 4 == 0 && reinterpret_cast<uintptr_t>(product.input) % 16 == 0) {
    if (row < product.rows && k < product.depth) four = *reinterpret_cast<const Float4*>(at);
    return four;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (row < product.rows && k + i < product.depth) four.at[i] = at[i];
  }
  return four;
}

// What a tensor core drops of each value.
__device__ __forceinline__ Float4 rest_after_tf32(Float4 four) {
#pragma unroll
  for (float& value : four.at) value -= __uint_as_float(__float_as_uint(value) & 0xffffe000);
  return four;
}

__device__ __forceinline__ void add_step(const StepWeights& weights, const Float4 (&inputs)[4],
                                         float (&sums)[4][4]) {
  const Float4 &upper = weights.values[0], &lower = weights.values[1];
  const Float4 upper_rest = rest_after_tf32(upper), lower_rest = rest_after_tf32(lower);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Float4 rest = rest_after_tf32(inputs[i]);
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      ptx::mma_tf32(sums[i], upper_rest.at + k, lower_rest.at + k, inputs[i].at + k);
      ptx::mma_tf32(sums[i], upper.at + k, lower.at + k, rest.at + k);
      ptx::mma_tf32(sums[i], upper.at + k, lower.at + k, inputs[i].at + k);
    }
  }
}
#endif

template <int kGroups, class Epilogue>
__global__ void __launch_bounds__(kThreads, 2)
    head_product(const HeadProduct product, const Epilogue epilogue) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  constexpr int kTeams = kWarps / kGroups;  // Each takes all rows, and its own steps of k.
  __shared__ __align__(8) float warp_sums[kWarps][kColumns][32 + 8];
  // Column c belongs to block c % splits, where slot c - c % splits + s is for block s.
  __shared__ float block_sums[kColumns][kGroups][32];
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const int splits = gridDim.z, split = blockIdx.z;
  const int first_row = warp % kGroups * 32 + lane_row();
  const int k_step = splits * kTeams * kStep;
  int k = (split * kTeams + warp / kGroups) * kStep;
  StepWeights weights(product, k);
  for (int later = k + k_step; later < product.depth && warp % kGroups == 0; later += k_step)
    prefetch_weights(product, later);
  if (splits > 1) ptx::sync_cluster();  // Only a block that has started may be written to.
  ptx::wait_for_earlier_kernels();

  const Column<kGroups> column(product, min(blockIdx.x * kColumns + warp, product.columns - 1));
  const bool owns = warp % splits == split && blockIdx.x * kColumns + warp < product.columns;
  decltype(epilogue.load(column)) loaded{};
  if (owns) loaded = epilogue.load(column);
  float sums[4][4] = {};
#pragma unroll 1
  while (k < product.depth) {
    Float4 inputs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      inputs[i] = four_inputs(product, first_row + 8 * i, k + 4 * lane_pair());
    k += k_step;
    const StepWeights next(product, k);
    add_step(weights, inputs, sums);
    weights = next;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float* pair = &warp_sums[warp][lane_row() + i % 2 * 8][i / 2 * 8 + 2 * lane_pair()];
    *reinterpret_cast<float2*>(pair) = {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
  }
  __syncthreads();

  float totals[kGroups] = {};
#pragma unroll
  for (int other = 0; other < kWarps; ++other)
    totals[other % kGroups] += warp_sums[other][warp][lane];
  if (splits > 1) {
    const int first_slot = warp - warp % splits;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      *ptx::in_block(warp % splits, &block_sums[first_slot + split][i][lane]) = totals[i];
      totals[i] = 0;
    }
    ptx::sync_cluster();
    for (int other = 0; other < (owns ? splits : 0); ++other) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) totals[i] += block_sums[first_slot + other][i][lane];
    }
  }
  if (owns) epilogue.finish(column, loaded, totals, product.result);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kGroups, class Epilogue>
void launch_for(const HeadProduct& product, const Epilogue& epilogue) {
  const int strips = static_cast<int>(ceil_div(product.columns, kColumns));
  int splits = 1;
  while (splits < kMostSplits && splits * kWarps / kGroups * kStep < product.depth &&
         2 * splits * strips <= gpu_info().multiprocessors) {
    splits *= 2;
  }
  launch_pdl_in_graph("head_product", head_product<kGroups, Epilogue>,
                      {dim3(strips, 1, splits), dim3(kThreads), 0, static_cast<unsigned>(splits)},
                      product, epilogue);
}

template <class Epilogue>
void launch(const HeadProduct& product, const Epilogue& epilogue) {
  if (product.rows <= 32) return launch_for<1>(product, epilogue);
  if (product.rows <= 64) return launch_for<2>(product, epilogue);
  launch_for<kMostGroups>(product, epilogue);
}

}  // namespace head_training

void head_product(const HeadProduct& product, const float* bias, const float* addend) {
  head_training::launch(product, head_training::AddBias{bias, addend});
}

void head_product_then_norm(const HeadProduct& product, const float* bias, const HeadNorm& norm) {
  head_training::launch(product, head_training::Normalize{bias, norm});
}

void head_product_then_norm_backward(const HeadProduct& product, const HeadNorm& norm,
                                     float* gamma_gradient, float* beta_gradient) {
  head_training::launch(product,
                        head_training::NormalizeBackward{norm, gamma_gradient, beta_gradient});
}

}  // namespace cuda
}  // namespace onecu
