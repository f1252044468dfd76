// The fused point kernel in plain fp32, for any card and any widths.
//
// A block takes 128 points through all layers, 128 channels at a time, and each of its 256 threads
// has 8 x 8 accumulators. Hidden activations are [channel][128 points] in the block's own scratch
// area of global memory, which stays in cache; shared memory would limit the widths. Both operands
// are then rows of 128 floats, one row for each k, and pass through 16 KB of double-buffered shared
// memory.
//
// It has its own mainloop because both operands are packed for it, and need no transposing and no
// bounds. On an H100, 3-64-128-1024 on 64 x 16,384 points takes 6.8 ms, and 15.4 ms as three linear
// ops and cloud_max.
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "core/newest_arch.h"

namespace onecu {
namespace cuda {
namespace fma_tier {

constexpr int kThreads = 256;
constexpr int kTileRows = 128;
constexpr int kBlocksPerSm = 2;
constexpr int64_t kScratchBudgetBytes = int64_t{128} << 20;
static_assert(kTileRows == kFmaGroup && kFmaInputStep * kTileRows == 4 * kThreads,
              "each thread stages one float4 of each operand");

struct Stage {
  float4 weights[kThreads];
  float4 points[kThreads];
};

// A thread's eight channels, and likewise its points, are two runs of four, 64 apart.
__device__ __forceinline__ int own_channel(int i) {
  return i / 4 * 64 + threadIdx.x / 16 * 4 + i % 4;
}

__device__ __forceinline__ void multiply(const float* weights, const float* points, int inputs,
                                         Stage (&stages)[2], float (&accumulators)[8][8]) {
  const auto* next_weights = reinterpret_cast<const float4*>(weights) + threadIdx.x;
  const auto* next_points = reinterpret_cast<const float4*>(points) + threadIdx.x;
  float4 fetched_weights = *next_weights;
  float4 fetched_points = *next_points;
  for (int step = 0; step < inputs / kFmaInputStep; ++step) {
    Stage& stage = stages[step % 2];
    stage.weights[threadIdx.x] = fetched_weights;
    stage.points[threadIdx.x] = fetched_points;
    __syncthreads();
    if (step + 1 < inputs / kFmaInputStep) {
      fetched_weights = *(next_weights += kThreads);
      fetched_points = *(next_points += kThreads);
    }
#pragma unroll
    for (int k = 0; k < kFmaInputStep; ++k) {
      const float4 w0 = stage.weights[32 * k + threadIdx.x / 16];
      const float4 w1 = stage.weights[32 * k + threadIdx.x / 16 + 16];
      const float4 p0 = stage.points[32 * k + threadIdx.x % 16];
      const float4 p1 = stage.points[32 * k + threadIdx.x % 16 + 16];
      const float w[8] = {w0.x, w0.y, w0.z, w0.w, w1.x, w1.y, w1.z, w1.w};
      const float p[8] = {p0.x, p0.y, p0.z, p0.w, p1.x, p1.y, p1.z, p1.w};
#pragma unroll
      for (int i = 0; i < 64; ++i) accumulators[i / 8][i % 8] += w[i / 8] * p[i % 8];
    }
  }
  __syncthreads();
}

__device__ __forceinline__ bool gather_points(const PointMlpArgs& args, int first_row, int end,
                                              float* to) {
  bool finite = true;
  for (int i = threadIdx.x; i < args.layers[0].in * kTileRows; i += kThreads) {
    const int channel = i / kTileRows;
    const int64_t row = min(first_row + i % kTileRows, end - 1);
    const float x = channel < args.channels ? args.points[row * args.channels + channel] : 0.0F;
    finite &= is_finite(x);
    to[i] = x;
  }
  return finite;
}

__device__ __forceinline__ bool store_relu(float (&accumulators)[8][8], const float* bias,
                                           float* to) {
  bool finite = true;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float* h = accumulators[i];
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      h[j] = relu(h[j] + bias[own_channel(i)]);
      finite &= is_finite(h[j]);
    }
    auto* row = reinterpret_cast<float4*>(to + own_channel(i) * kTileRows) + threadIdx.x % 16;
    row[0] = {h[0], h[1], h[2], h[3]};
    row[16] = {h[4], h[5], h[6], h[7]};
  }
  return finite;
}

__device__ __forceinline__ void merge_maxima(const PointMlpArgs& args, int cloud, int first_channel,
                                             const float (&accumulators)[8][8]) {
  float kept = 0.0F;  // Lane i of each 16 keeps channel i, so that one atomic serves all eight.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float maximum = accumulators[i][0];
#pragma unroll
    for (int j = 1; j < 8; ++j) maximum = fmaxf(maximum, accumulators[i][j]);
#pragma unroll
    for (int distance = 1; distance < 16; distance *= 2) {
      maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, distance));
    }
    if (threadIdx.x % 16 == i) kept = maximum;
  }
  if (threadIdx.x % 16 < 8) {
    merge_maximum(args, cloud, first_channel + own_channel(threadIdx.x % 16), kept);
  }
}

// `scratch` has two halves of `half_floats` for each block; layers read one and write the other.
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    point_mlp_max_fma(const PointMlpArgs args, const int* wanted, float* scratch, int half_floats) {
  __shared__ Stage stages[2];
  scratch += int64_t{2} * half_floats * blockIdx.x;
  CloudRuns<kTileRows> runs(args.segments);
  CloudRun run;
  while (runs.next(args.segments, run)) {
    if (wanted != nullptr && wanted[run.cloud] == 0) continue;
    bool finite = true;
    for (int row = run.begin; row < run.end; row += kTileRows) {
      finite &= gather_points(args, row, run.end, scratch);
      for (int index = 0; index < args.depth; ++index) {
        const PackedLayer& layer = args.layers[index];
        const float* input = scratch + index % 2 * half_floats;
        float* output = scratch + (index + 1) % 2 * half_floats;
        __syncthreads();
        for (int first = 0; first < layer.out; first += kFmaGroup) {
          float accumulators[8][8] = {};
          multiply(layer.weight_for<float>(run.cloud) + first * layer.in, input, layer.in, stages,
                   accumulators);
          if (index + 1 < args.depth) {
            finite &= store_relu(accumulators, layer.bias + first, output + first * kTileRows);
          } else {
            merge_maxima(args, run.cloud, first, accumulators);
          }
        }
      }
    }
    if (!finite) report_not_finite(args, run.cloud);
  }
}

void launch(const PointMlpArgs& args, const int* wanted) {
  int widest = args.layers[0].in;
  for (int i = 0; i + 1 < args.depth; ++i) widest = std::max(widest, args.layers[i].out);
  const int half_floats = widest * kTileRows;
  const int64_t affordable = kScratchBudgetBytes / (int64_t{2} * sizeof(float) * half_floats);
  const int blocks = CloudRuns<kTileRows>::useful_blocks(
      args.segments, std::min<int64_t>(affordable, kBlocksPerSm * gpu_info().multiprocessors));
  const Tensor scratch({blocks, 2, half_floats}, Device::kCuda);
  point_mlp_max_fma<<<blocks, kThreads, 0, current_stream()>>>(args, wanted, scratch.data(),
                                                               half_floats);
  check_launch("point_mlp_max_fma");
}

}  // namespace fma_tier

void point_mlp_max_fma(const PointMlpArgs& args) { fma_tier::launch(args, nullptr); }
#if ONECU_NEWEST_ARCH >= 80
void point_mlp_max_fma_where(const PointMlpArgs& args, const int* wanted) {
  fma_tier::launch(args, wanted);
}
#endif

}  // namespace cuda
}  // namespace onecu
