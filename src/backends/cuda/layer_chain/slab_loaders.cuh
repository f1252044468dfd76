// The loaders of a layer chain's products. 256 threads fetch a slab of 128 rows x 64 channels into
// registers, apply each channel's map in fp32, and store it to swizzled shared memory. A thread
// takes eight channels of four consecutive rows. Rows and channels past the end become zeros.
// They read through L2 alone, so a kernel may start them before it waits for the one before it.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"
#include "backends/cuda/layer_chain/halves.cuh"
#include "backends/cuda/ptx/compiler_hints.cuh"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/tile/swizzle.cuh"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kLoaderThreads = 256;
constexpr int kSlabBytes = kTileRows * kSwizzledRowBytes;
constexpr int kSlabMapBytes = kSlab * sizeof(float4);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct OwnPieces {
  static constexpr int kRows = 4;

  __device__ static int piece() { return threadIdx.x % 8; }
  __device__ static int row() { return threadIdx.x % kLoaderThreads / 8 * kRows; }
  __device__ static int column(int slab) { return slab * kSlab + 8 * piece(); }
  __device__ static int offset(int i) {
    return swizzled_offset(row(), piece()) ^ i * (kSwizzledRowBytes + 16);
  }

  // How many of them exist.
  __device__ static int count(const Rows& matrix, int rows, int first_row, int slab) {
    return column(slab) < matrix.stride ? rows - first_row - row() : 0;
  }

  __device__ __forceinline__ void fetch(const Rows& matrix, int first_row, int slab, int existing) {
    const auto* from = reinterpret_cast<const uint4*>(matrix.at(first_row + row(), column(slab)));
#pragma unroll
    for (int i = 0; i < kRows; ++i, from = ptx::opaque(from + matrix.stride / 8)) {
      uint4 loaded{};
      if (i < existing) loaded = __ldcg(from);
      pairs[i][0] = loaded.x, pairs[i][1] = loaded.y, pairs[i][2] = loaded.z;
      pairs[i][3] = loaded.w;
    }
  }

  __device__ __forceinline__ void reload(const char* slab) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const uint4 loaded = *reinterpret_cast<const uint4*>(slab + offset(i));
      pairs[i][0] = loaded.x, pairs[i][1] = loaded.y, pairs[i][2] = loaded.z;
      pairs[i][3] = loaded.w;
    }
  }

  __device__ __forceinline__ void store(char* slab, int existing) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      uint4* to = reinterpret_cast<uint4*>(slab + offset(i));
      if (i < existing) {
        *to = {pairs[i][0], pairs[i][1], pairs[i][2], pairs[i][3]};
      } else {
        *to = {};
      }
    }
  }

  uint32_t pairs[kRows][4];
};

// In shared memory, the maps of the eight pieces lie side by side, which avoids bank conflicts.
__device__ __forceinline__ int map_slot(int channel) {
  return channel / kSlab * kSlab + channel % 8 * 8 + channel / 8 % 8;
}

// Channel `i` of this thread's eight.
__device__ __forceinline__ float4 own_map(const float4* slab_maps, int i) {
  return slab_maps[8 * i + OwnPieces::piece()];
}

// Each loader's load_maps is called by all of its threads, and a barrier must follow. It returns
// the factor by which the stored operand exceeds the true one.
class ActivationLoader {
 public:
  using Source = Activations;

  __device__ static bool is_mapped(const Source& x) { return x.is_mapped; }

  __device__ static float load_maps(const Source& x, int first_slab, int slabs, float4* maps) {
    for (int i = threadIdx.x % kLoaderThreads; x.is_mapped && i < slabs * kSlab;
         i += kLoaderThreads) {
      const int channel = first_slab * kSlab + i;
      const ActivationMap map = channel < x.z.stride ? x.maps[channel] : ActivationMap{};
      maps[map_slot(i)] = {map.scale, map.shift, map.floor, 0};
    }
    return 1;
  }

  __device__ __forceinline__ void fetch(const Source& x, int rows, int first_row, int slab) {
    existing_ = OwnPieces::count(x.z, rows, first_row, slab);
    z_.fetch(x.z, first_row, slab, existing_);
  }

  // The same, from a copy in shared memory.
  __device__ __forceinline__ void fetch(const Source& x, int rows, int first_row, int slab,
                                        const char* copy) {
    existing_ = OwnPieces::count(x.z, rows, first_row, slab);
    z_.reload(copy);
  }

  __device__ __forceinline__ void store(const Source& x, const float4* maps, char* slab) {
    if (x.is_mapped) {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float4 a = own_map(maps, 2 * pair), b = own_map(maps, 2 * pair + 1);
        const __half2 floor = __floats2half2_rn(a.z, b.z);
#pragma unroll
        for (auto& row : z_.pairs) {
          const float2 z = widened_pair(row[pair]);
          const __half2 y =
              __hmax2(__floats2half2_rn(fmaf(z.x, a.x, a.y), fmaf(z.y, b.x, b.y)), floor);
          row[pair] = *reinterpret_cast<const uint32_t*>(&y);
        }
      }
    }
    z_.store(slab, existing_);
  }

 private:
  OwnPieces z_;
  int existing_;
};

struct GradientLoaderBase {
  using Source = LayerGradient;

  __device__ static bool is_mapped(const Source& /*dz*/) { return true; }

  __device__ static float load_maps(const Source& dz, int first_slab, int slabs, float4* maps) {
    float largest = 0;
#pragma unroll 4
    for (int channel = threadIdx.x % 32; channel < dz.z.stride; channel += 32)
      largest = fmaxf(largest, dz.maps[channel].bound);
    const float scale = gradient_scale_for(largest_in_warp(largest));
    for (int i = threadIdx.x % kLoaderThreads; i < slabs * kSlab; i += kLoaderThreads) {
      const int channel = first_slab * kSlab + i;
      const GradientMap map = channel < dz.z.stride ? dz.maps[channel] : GradientMap{};
      maps[map_slot(i)] = {map.of_g * scale, map.of_z * scale, map.constant * scale, 0};
    }
    return scale;
  }
};

class GradientLoader : public GradientLoaderBase {
 public:
  __device__ __forceinline__ void fetch(const Source& dz, int rows, int first_row, int slab) {
    existing_ = OwnPieces::count(dz.z, rows, first_row, slab);
    z_.fetch(dz.z, first_row, slab, existing_);
    g_.fetch(dz.g, first_row, slab, existing_);
  }

  __device__ __forceinline__ void store(const Source& /*dz*/, const float4* maps, char* slab) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const float4 a = own_map(maps, 2 * pair), b = own_map(maps, 2 * pair + 1);
#pragma unroll
      for (int i = 0; i < OwnPieces::kRows; ++i) {
        const float2 z = widened_pair(z_.pairs[i][pair]), g = widened_pair(g_.pairs[i][pair]);
        z_.pairs[i][pair] =
            rounded_pair(fmaf(g.x, a.x, fmaf(z.x, a.y, a.z)), fmaf(g.y, b.x, fmaf(z.y, b.y, b.z)));
      }
    }
    z_.store(slab, existing_);
  }

 private:
  OwnPieces z_, g_;
  int existing_;
};

// A thread's four rows lie in one group.
class PooledGradientLoader : public GradientLoaderBase {
 public:
  __device__ __forceinline__ void fetch(const Source& dz, int rows, int first_row, int slab) {
    existing_ = OwnPieces::count(dz.z, rows, first_row, slab);
    z_.fetch(dz.z, first_row, slab, existing_);
    const int64_t group = (first_row + OwnPieces::row()) >> dz.winners.shift;
    const auto* from = reinterpret_cast<const uint4*>(dz.winners.data + group * dz.z.stride +
                                                      OwnPieces::column(slab));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 four = existing_ > 0 ? __ldcg(from + i) : uint4{};
      winners_[4 * i] = four.x, winners_[4 * i + 1] = four.y, winners_[4 * i + 2] = four.z;
      winners_[4 * i + 3] = four.w;
    }
  }

  __device__ __forceinline__ void store(const Source& /*dz*/, const float4* maps, char* slab) {
    const uint32_t first_place = place_of(OwnPieces::row());
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const float4 a = own_map(maps, 2 * pair), b = own_map(maps, 2 * pair + 1);
      const uint32_t low = winners_[2 * pair], high = winners_[2 * pair + 1];
      const float won_low = fmaf(__uint_as_float(low & ~kPlaceBits), a.x, a.z);
      const float won_high = fmaf(__uint_as_float(high & ~kPlaceBits), b.x, b.z);
      const uint32_t row_low = (low ^ first_place) & kPlaceBits;
      const uint32_t row_high = (high ^ first_place) & kPlaceBits;
#pragma unroll
      for (int i = 0; i < OwnPieces::kRows; ++i) {
        const float2 z = widened_pair(z_.pairs[i][pair]);
        z_.pairs[i][pair] = rounded_pair(fmaf(z.x, a.y, row_low == i ? won_low : a.z),
                                         fmaf(z.y, b.y, row_high == i ? won_high : b.z));
      }
    }
    z_.store(slab, existing_);
  }

 private:
  OwnPieces z_;
  uint32_t winners_[8];
  int existing_;
};
#else
class ActivationLoader;
class GradientLoader;
class PooledGradientLoader;
#endif

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
