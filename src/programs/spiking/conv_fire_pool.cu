// A block owns one sample, and a thread owns one pooled output: a 2 x 2 window of neurons in one
// channel. Their potentials stay in its registers through all the time steps, so neither the
// convolution's result nor the unpooled spikes reach global memory. The filters and one step's
// input lie in shared memory, which takes at most 13 KB. All arithmetic is fp32.
#include "core/cuda_check.h"
#include "core/stream.h"
#include "ops/integrate_and_fire.h"
#include "programs/spiking/conv_fire_pool.h"

namespace onecu {
namespace {

// The four sums of the window whose corner is at (top, left). They share a 6 x 6 patch of each
// input channel, so each value that is read from shared memory is used up to four times.
template <int kIn, int kSide>
__device__ void convolve_window(const float (&image)[kIn][kSide][kSide],
                                const float (&filter)[kIn][5][5], float bias, int top, int left,
                                float (&sums)[4]) {
  for (float& sum : sums) sum = bias;
  for (int in = 0; in < kIn; ++in) {
    float patch[6][6];
#pragma unroll
    for (int i = 0; i < 36; ++i) patch[i / 6][i % 6] = image[in][top + i / 6][left + i % 6];
#pragma unroll
    for (int tap = 0; tap < 25; ++tap) {
      const int row = tap / 5, column = tap % 5;
      const float w = filter[in][row][column];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += w * patch[row + i / 2][column + i % 2];
    }
  }
}

// The threads of a block copy an array together. Neighbours read neighbouring addresses.
template <class Array>
__device__ void copy_to_shared(Array& to, const float* from) {
  for (int i = threadIdx.x; i < sizeof(Array) / sizeof(float); i += blockDim.x) {
    reinterpret_cast<float*>(to)[i] = from[i];
  }
}

template <int kIn, int kOut, int kSide, int kPooled = (kSide - 4) / 2>
__global__ void __launch_bounds__(kOut* kPooled* kPooled)
    conv_fire_pool(const ConvFirePoolArgs args) {
  __shared__ float filters[kOut][kIn][5][5];
  __shared__ __align__(8) float image[kIn][kSide][kSide];
  const int64_t sample = blockIdx.x;
  const int channel = threadIdx.x / (kPooled * kPooled);
  const int top = 2 * (threadIdx.x / kPooled % kPooled), left = 2 * (threadIdx.x % kPooled);
  copy_to_shared(filters, args.weight);

  float sums[4], potentials[4] = {};
  for (int step = 0; step < args.steps; ++step) {
    if (step < args.input_steps) {
      __syncthreads();  // Every thread has finished with the last step's image.
      copy_to_shared(image, args.x + (sample * args.input_steps + step) * kIn * kSide * kSide);
      __syncthreads();
      convolve_window(image, filters[channel], args.bias[channel], top, left, sums);
    }
    float pooled = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) pooled = fmaxf(pooled, fire(potentials[i], sums[i]));
    args.y[(sample * args.steps + step) * blockDim.x + threadIdx.x] = pooled;
  }
}

template <int kIn, int kOut, int kSide>
void launch_conv_fire_pool(const ConvFirePoolArgs& args) {
  constexpr int kPooled = (kSide - 4) / 2, kThreads = kOut * kPooled * kPooled;
  static_assert(kThreads <= 1024, "a block has a thread for each pooled output");
  if (args.samples == 0) return;
  conv_fire_pool<kIn, kOut, kSide><<<args.samples, kThreads, 0, current_stream()>>>(args);
  check_launch("conv_fire_pool");
}

}  // namespace

void launch_conv_fire_pool1(const ConvFirePoolArgs& args) { launch_conv_fire_pool<1, 6, 28>(args); }
void launch_conv_fire_pool2(const ConvFirePoolArgs& args) {
  launch_conv_fire_pool<6, 16, 12>(args);
}

}  // namespace onecu
