// Brings the fma kernel's weights and biases into the units of the split kernels; see fp16x3.h.
//
// A chain of linear layers and ReLUs gives the same result in any unit, if the biases are in that
// unit too. So where a cloud's points or its transform are large, that layer's weights are divided
// by a power of two, and so are all biases from there on. These shifts only have to be roughly
// right: unscale_maxima() finds any cloud that has still left the range.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/split/scale_operands.h"
#include "backends/cuda/point_mlp/split/split_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace split_layers {

constexpr int kScalingThreads = 1024;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr float kLargestUnshiftedActivation = 256;

// One cloud's weight of one layer. All threads of a block call its functions together.
class LayerScaling {
 public:
  __device__ LayerScaling(const PackedLayer& plain, const PackedLayer& split, const int* exponents,
                          int layer, int cloud)
      : plain_(plain),
        split_(split),
        exponents_(exponents + layer * kWideWidth),
        is_first_(layer == 0),
        cloud_(cloud) {}

  // The largest of the thread's share of the first layer's sums, on 32 points of the cloud.
  __device__ float largest_sum(const PointMlpArgs& args) const {
    const int64_t begin = args.segments.begin(cloud_), size = args.segments.end(cloud_) - begin;
    const float* point = args.points + (begin + size * (threadIdx.x % 32) / 32) * args.channels;
    float largest = 0;
    for (int row = threadIdx.x / 32; row < split_.out && size > 0; row += kScalingThreads / 32) {
      float sum = plain_.bias[row];
      for (int k = 0; k < args.channels; ++k) sum = fmaf(plain_weight(row, k), point[k], sum);
      largest = fmaxf(largest, fabsf(ldexpf(sum, -exponents_[row])));
    }
    return largest;
  }

  // The largest of the thread's share of the weights.
  __device__ float largest_weight() const {
    float largest = 0;
    for (int i = threadIdx.x; i < split_.in * split_.out; i += kScalingThreads) {
      largest = fmaxf(largest, fabsf(scaled_weight(i % split_.out, i / split_.out, 0)));
    }
    return largest;
  }

  __device__ void store_first_weight(int shift) const {
    for (int i = threadIdx.x; i < split_.in * kNarrowWidth; i += kScalingThreads) {
      destination<float>()[i] = scaled_weight(i % kNarrowWidth, i / kNarrowWidth, shift);
    }
  }

  // A warp takes eight rows and four columns at a time, which are close together in both layouts.
  __device__ void store_split_weight(int shift) const {
    const PackLayout layout{PackOrder::kLanes, split_.in, split_.out, 0};
    for (int i = threadIdx.x; i < layout.elements(); i += kScalingThreads) {
      const int row = i / 8 / layout.in * 8 + i % 8, column = i / 8 % layout.in;
      float value = scaled_weight(row, column, shift);
      if (fabsf(value) > kLargestSplitWeight) value = NAN;  // It calls for the fma kernel.
      __half* const high = destination<__half>() + layout.index(row, column);
      const __half rounded = __float2half(value);
      *high = rounded;
      high[layout.elements()] = __float2half((value - __half2float(rounded)) * kLowScale);
    }
  }

  __device__ void store_bias(int shift) const {
    const int row = threadIdx.x;
    if (row >= split_.out) return;
    const_cast<float*>(split_.bias)[bias_offset(cloud_) + row] =
        ldexpf(plain_.bias[row], -exponents_[row] - shift);
  }

 private:
  __device__ float plain_weight(int row, int column) const {
    const PackLayout layout{PackOrder::kGroups, plain_.in, plain_.out, kFmaGroup};
    return column < layout.in ? plain_.weight_for<float>(cloud_)[layout.index(row, column)] : 0;
  }

  __device__ float scaled_weight(int row, int column, int shift) const {
    const int of_input = is_first_ ? 0 : exponents_[column - kWideWidth];
    return ldexpf(plain_weight(row, column), of_input - exponents_[row] - shift);
  }

  template <class T>
  __device__ T* destination() const {
    return const_cast<T*>(split_.weight_for<T>(cloud_));
  }

  const PackedLayer plain_, split_;
  const int* const exponents_;
  const bool is_first_;
  const int cloud_;
};

// If the block's largest `value` is finite and over `limit`, returns the shift that brings it down
// to between `target` and twice that. Otherwise it returns 0.
__device__ __forceinline__ int shift_for(float value, float limit, float target) {
  __shared__ unsigned of_warps[kScalingThreads / 32];
  const unsigned own = __reduce_max_sync(~0U, __float_as_uint(value));
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
  __syncthreads();
  const float largest = __uint_as_float(__reduce_max_sync(~0U, of_warps[threadIdx.x % 32]));
  return largest > limit && is_finite(largest) ? ilogbf(largest / target) : 0;
}
#endif

__global__ void __launch_bounds__(kScalingThreads)
    split_shared_weight(const PackedLayer plain, const PackedLayer split, const int* exponents,
                        int layer) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  LayerScaling(plain, split, exponents, layer, 0).store_split_weight(0);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// A block takes one cloud.
__global__ void __launch_bounds__(kScalingThreads) scale_for_clouds(const SplitPass pass) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  ptx::wait_for_earlier_kernels();
  const PointMlpArgs& split = pass.split;
  const int cloud = blockIdx.x;
  int total = 0;
  for (int i = 0; i + 1 < split.depth; ++i) {
    const LayerScaling layer(pass.plain.layers[i], split.layers[i], pass.exponents, i, cloud);
    if (i == 0) {
      total = shift_for(layer.largest_sum(split), kLargestUnshiftedActivation, kTypicalActivation);
      layer.store_first_weight(total);
    } else if (split.layers[i].cloud_stride != 0) {
      const int shift = shift_for(layer.largest_weight(), kLargestSplitWeight, 1);
      layer.store_split_weight(shift);
      total += shift;
    }
    layer.store_bias(total);
  }
  for (int channel = threadIdx.x; channel < split.width; channel += kScalingThreads) {
    split.maxima[int64_t{cloud} * split.width + channel] = -INFINITY;
  }
  if (threadIdx.x == 0) pass.shifts[cloud] = total, largest_activations(split)[cloud] = 0;
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace split_layers

void split_shared_weight(const PackedLayer& plain, const PackedLayer& split, const int* exponents,
                         int layer) {
  split_layers::split_shared_weight<<<1, split_layers::kScalingThreads, 0, current_stream()>>>(
      plain, split, exponents, layer);
  check_launch("split_shared_weight");
}

void scale_for_clouds(const SplitPass& pass) {
  const auto clouds = static_cast<unsigned>(pass.split.segments.count);
  launch_pdl("scale_for_clouds", split_layers::scale_for_clouds,
             {clouds, split_layers::kScalingThreads, 0}, pass);
}

}  // namespace cuda
}  // namespace onecu
