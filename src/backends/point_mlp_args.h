// What every fused point kernel computes, and how each wants its weights laid out.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/config.h"

namespace onecu {

constexpr int kMaxPointLayers = 16;

enum class PackOrder {
  kGroups,    // fp32 [out / group][in][group].
  kBlocks16,  // fp16 [out / 16][in / 16][16][16]: a WMMA fragment is contiguous.
  kSwizzled,  // fp16 [out / 64][in / 64][64][64], in wgmma's 128-byte swizzle.
  kLanes,     // fp16 [out][in]: what a lane of mma.sync needs of 32 columns is contiguous.
};

// A weight matrix, padded with zeros to [out, in].
struct PackLayout {
  PackOrder order;
  int in;
  int out;
  int group;

  ONECU_HOST_DEVICE bool is_half() const { return order != PackOrder::kGroups; }
  ONECU_HOST_DEVICE int elements() const { return in * out; }

  ONECU_HOST_DEVICE int index(int row, int column) const {
    if (order == PackOrder::kGroups) return (row / group * in + column) * group + row % group;
    if (order == PackOrder::kBlocks16) {
      return row / 16 * 16 * in + column / 16 * 256 + row % 16 * 16 + column % 16;
    }
    if (order == PackOrder::kLanes) {
      // Odd rows swap their 64-byte pieces in pairs, so that two rows fall in different banks.
      return row * in + (column / 32 ^ row % 2) * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 +
             column % 2;
    }
    return row / 64 * 64 * in + column / 64 * 4096 + row % 64 * 64 + (column % 64 ^ row % 8 * 8);
  }
};

struct PackedLayer {
  const void* weight;
  const float* bias;     // [out]; shared by all clouds.
  int in;                // Padded.
  int out;               // Padded.
  int64_t cloud_stride;  // In elements; 0 when all clouds share the weight.

  template <class T>
  ONECU_HOST_DEVICE const T* weight_for(int64_t cloud) const {
    return static_cast<const T*>(weight) + cloud * cloud_stride;
  }
};

// With h = relu(W h + bias) for every layer but the last, and z = W h for the last:
//
//   maxima[c, j] = max(maxima[c, j], z[j] of each point of cloud c)
//
// The last bias is left to the caller, since it can follow the max. If an input or a hidden
// activation of cloud c is not finite in the kernel's precision, maxima[c, 0] becomes +infinity.
// A tile that reaches past a cloud's end repeats the last point, which no maximum notices.
struct PointMlpArgs {
  const float* points;  // [segments.rows, channels]
  int channels;
  Segments segments;
  PackedLayer layers[kMaxPointLayers];
  int depth;      // At least 2.
  float* maxima;  // [segments.count, width]
  int width;      // The last layer's outputs, without padding.
  // If `condition` is not null, a dense tensor-core kernel runs only when it points to `expected`.
  const int* condition = nullptr;
  int expected = 0;
};

// The tensor-core kernels run one shape, to which narrower models are padded: an fp32 layer to 64
// channels (fp16 would blur the coordinates), any layers of 64 to 64, one of 64 to 128, and the
// last, of any width.
constexpr int kNarrowWidth = 64;
constexpr int kWideWidth = 128;

}  // namespace onecu
