// Each step has blocks of its own. They fetch their weights at once, and then spin until their
// input has been written. The input is its own flag: it starts as minus infinity, which no step
// ever stores.
//
// CUDA does not promise to start blocks in the order of blockIdx, so a block's work is decided by
// an atomic ticket. It waits only for blocks with lower tickets, which are running already. The
// chain therefore ends even on a card that cannot hold the whole grid.
//
// The products are those of bf16x3_fragments.cuh. A warp has a single slice of k, so there is no
// mainloop.
#include <cuda_fp16.h>

#include "backends/cuda/head/bf16x3_fragments.cuh"
#include "backends/cuda/head/head_chain.h"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/ptx/compiler_hints.cuh"
#include "backends/head_functors.h"
#include "backends/softmax_row.h"

namespace onecu {
namespace cuda {
namespace head_chain {

constexpr int kWarps = Bf16x3Layer::kMaxSlices;
constexpr int kFoldRows = 16;  // Of a transform, for a block.

struct Plan {
  HeadChain chain;
  int first_tickets[HeadChain::kMaxSteps];
  float* ticket_counter;
};

// A warp takes one slice of eight columns.
ONECU_HOST_DEVICE int columns_per_block(const Bf16x3Layer& linear) {
  return kWarps / (linear.in / Bf16x3Layer::kSliceDepth) * 8;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr int kThreads = 32 * kWarps;

__device__ __forceinline__ int own_thread() { return 32 * threadIdx.y + threadIdx.x; }

// Returns 0 in the first block to call it, 1 in the second, and so on.
__device__ __forceinline__ int take_ticket(float* counter) {
  __shared__ unsigned ticket;
  if (own_thread() == 0) {
    ticket = atomicAdd(reinterpret_cast<unsigned*>(counter), 1) - __float_as_uint(-INFINITY);
  }
  __syncthreads();
  return ptx::warp_uniform(ticket);
}

// A result of minus infinity would look unwritten. It is an overflow, so NaN reports it as well.
__device__ __forceinline__ void publish(float* to, float value) {
  *static_cast<volatile float*>(to) = value == -INFINITY ? NAN : value;
}

// Waits for `count` values of x from `first` on, and copies them to shared memory. If x holds
// maxima, `first` must be 0, and their bias and activation are applied here.
__device__ __forceinline__ void await_input(const ChainStep::Input& x, int first, int count,
                                            float* to) {
  ptx::wait_for_earlier_kernels();
#pragma unroll 1
  for (int start = own_thread(); start < count; start += 2 * kThreads) {
    const int indices[2] = {start, start + kThreads < count ? start + kThreads : start};
    float biases[2], values[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      biases[i] = x.bias == nullptr ? 0 : __ldg(x.bias + indices[i] % x.width);
    do {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        values[i] = static_cast<const volatile float*>(x.values)[first + indices[i]];
      }
    } while (x.awaited && (values[0] == -INFINITY || values[1] == -INFINITY));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      to[indices[i]] =
          x.bias == nullptr ? values[i] : finished_maximum(values[i], biases[i], x.activation);
    }
  }
  __syncthreads();
}

__device__ __forceinline__ void run_linear(const ChainStep& step, int clouds, int block, float* x) {
  __shared__ float2 parts[kWarps][32];
  const Bf16x3Layer& layer = step.linear;
  const int slices = layer.in / Bf16x3Layer::kSliceDepth;
  const int first_step = threadIdx.y % slices * kSliceSteps, own_left = threadIdx.y / slices * 8;
  const int left = block * columns_per_block(layer) + own_left;
  const int column = left + threadIdx.x % 4 * 2;
  Bf16x3Fragment weights[kSliceSteps];
#pragma unroll
  for (int i = 0; i < kSliceSteps; ++i)
    weights[i] = weight_fragment_at(layer, left)[32 * (first_step + i)];
  const float biases[2] = {layer.bias[min(column, layer.out - 1)],
                           layer.bias[min(column + 1, layer.out - 1)]};
  await_input(step.x, 0, clouds * layer.in, x);

  const float4* values = float_fragment_at(x, clouds, layer.in, 0) + 4 * first_step;
  Bf16x3Tile<1, 1> part{};
#pragma unroll
  for (int i = 0; i < kSliceSteps; ++i) {
    part.add_step(
        [&](int lower) { return lower ? Bf16x3Fragment{} : Bf16x3Fragment::of(values[4 * i]); },
        [&](int) { return weights[i]; });
  }
  parts[threadIdx.y][threadIdx.x] = part.pair(0, 0);
  __syncthreads();
  const int cloud = threadIdx.x / 4;
  if (first_step != 0 || own_left >= columns_per_block(layer) || cloud >= clouds) return;
  float totals[2] = {};
#pragma unroll 4
  for (int i = 0; i < slices; ++i) {
    const float2 accumulators = parts[threadIdx.y + i][threadIdx.x];
    totals[0] += accumulators.x, totals[1] += accumulators.y;
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (column + i >= layer.out) break;
    publish(static_cast<float*>(step.y) + cloud * layer.out + column + i,
            activate(layer.activation, totals[i] + biases[i]));
  }
}

__device__ __forceinline__ void run_fold(const ChainStep& step, int block, float* x) {
  const int top = threadIdx.y / 2 * 16, left = threadIdx.y % 2 * 8;
  Bf16x3Fragment weights[kSliceSteps][2];
#pragma unroll
  for (int i = 0; i < 2 * kSliceSteps; ++i) {
    const float4* values = float_fragment_at(step.weight, step.out, kNarrowWidth, top + i % 2 * 8);
    weights[i / 2][i % 2] = Bf16x3Fragment::of(values[i / 2 * 4]);
  }
  await_input(step.x, block * kFoldRows * kNarrowWidth, kFoldRows * kNarrowWidth, x);
  if (top >= step.out) return;
  const float4* values = float_fragment_at(x, kFoldRows, kNarrowWidth, left);
  Bf16x3Tile<1, 1> tile{};
#pragma unroll
  for (int i = 0; i < kSliceSteps; ++i) {
    tile.add_step([&](int lower) { return weights[i][lower]; },
                  [&](int) { return Bf16x3Fragment::of(values[4 * i]); });
  }
  const int column = block * kFoldRows + left + threadIdx.x % 4 * 2;  // Counted across clouds.
  __half* packed = static_cast<__half*>(step.y) + column / kNarrowWidth * step.layout.elements();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int at = step.layout.index(top + 8 * i + threadIdx.x / 4, column % kNarrowWidth);
    *reinterpret_cast<__half2*>(packed + at) = __float22half2_rn(tile.pair(i, 0));
  }
}

__device__ __forceinline__ void run_scalar_step(const ChainStep& step, int clouds, float* x) {
  const int thread = own_thread();
  auto* y = static_cast<float*>(step.y);
  await_input(step.x, 0, clouds * step.x.width, x);
  if (step.kind == ChainStep::kFinish) {
    for (int i = thread; i < clouds * step.x.width; i += kThreads) publish(y + i, x[i]);
  } else if (step.kind == ChainStep::kTransform3x3) {
    const PackTransformedElement pack{step.weight, x, y, step.out, step.in, step.layout};
    const int elements = step.layout.elements();
    for (int i = thread; i < clouds * elements; i += kThreads) pack(i / elements, i % elements);
  } else {
    // In place, so that whole rows leave at once: y may be on the host.
    if (thread < clouds) SoftmaxRow{x, x, step.x.width, SoftmaxOutput::kLog}(thread);
    __syncthreads();
    for (int i = thread; i < clouds * step.x.width; i += kThreads) y[i] = x[i];
  }
}
#endif

__global__ void __launch_bounds__(32 * kWarps, 2) run_head_chain(const Plan plan) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  extern __shared__ __align__(16) float chain_input[];
  const int ticket = take_ticket(plan.ticket_counter);
  int index = plan.chain.count - 1;
  while (ticket < plan.first_tickets[index]) --index;
  const ChainStep& step = plan.chain.steps[index];
  const int block = ticket - plan.first_tickets[index];
  if (step.kind == ChainStep::kLinear) {
    run_linear(step, plan.chain.clouds, block, chain_input);
  } else if (step.kind == ChainStep::kFold) {
    run_fold(step, block, chain_input);
  } else {
    run_scalar_step(step, plan.chain.clouds, chain_input);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

int blocks_for(const ChainStep& step, int clouds) {
  if (step.kind == ChainStep::kFold) return clouds * kNarrowWidth / kFoldRows;
  if (step.kind != ChainStep::kLinear) return 1;
  return static_cast<int>(ceil_div(step.linear.out, columns_per_block(step.linear)));
}

}  // namespace head_chain

void run_head_chain(const HeadChain& chain, float* ticket_counter, bool pdl) {
  static_assert(head_chain::kFoldRows * kNarrowWidth <= ChainStep::kMaxRowWidth, "");
  head_chain::Plan plan{chain, {}, ticket_counter};
  unsigned blocks = 0;
  for (int i = 0; i < chain.count; ++i) {
    plan.first_tickets[i] = static_cast<int>(blocks);
    blocks += head_chain::blocks_for(chain.steps[i], chain.clouds);
  }
  const size_t bytes = sizeof(float) * chain.clouds * ChainStep::kMaxRowWidth;
  launch_kernel("head_chain", head_chain::run_head_chain,
                {blocks, dim3(32, head_chain::kWarps), bytes}, pdl, plan);
}

}  // namespace cuda
}  // namespace onecu
