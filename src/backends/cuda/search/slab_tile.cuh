// Finds the points near a query in the order of their indices, without sorting anything.
//
// Each axis is cut into slabs. For every 32 points of a tile and every slab, a word says which of
// them lie below that slab. Six words then give the points in a box around a query, and only those
// need their distance computed. Each thread of a block has a query of its own.
#pragma once

#include "backends/cuda/search/spatial_order.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kSlabs = 31;  // With the end of the last, a warp has a lane for each boundary.

// For each axis, the first slab and the one past the last.
struct SlabRange {
  int begin[3], end[3];
};

// The slabs divide the box of a block's queries, and the outer ones reach on for ever.
class Slabs {
 public:
  // The whole block calls this, once.
  __device__ explicit Slabs(const float3& query) {
    __shared__ Box boxes[32];
    Box box = Box::empty();
    box.include(query);
    box = box.of_block(boxes);
    low_[0] = box.low.x, low_[1] = box.low.y, low_[2] = box.low.z;
    const float high[3] = {box.high.x, box.high.y, box.high.z};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) scale_[axis] = kSlabs / (high[axis] - low_[axis]);
  }

  // Rounding keeps order, so it never falls as `x` rises. A NaN lies in the first.
  __device__ int slab_of(int axis, float x) const {
    return static_cast<int>(fminf(fmaxf(position(axis, x), 0), kSlabs - 1));
  }

  // Holds each point whose rounded squared_distance from `query` is at most `squared_radius`, and
  // all points if that is infinite or NaN.
  __device__ SlabRange around(const float3& query, float squared_radius) const {
    // The margins cover the rounding of a distance, and squares that underflow.
    const float radius = sqrtf(squared_radius) * 1.0001F + 1e-18F;
    const float centre[3] = {query.x, query.y, query.z};
    SlabRange range;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      range.begin[axis] = slab_of(axis, centre[axis] - radius);
      // Here a NaN gives the last slab.
      const float last = fmaxf(fminf(position(axis, centre[axis] + radius), kSlabs - 1), 0);
      range.end[axis] = static_cast<int>(last) + 1;
    }
    return range;
  }

 private:
  __device__ float position(int axis, float x) const { return (x - low_[axis]) * scale_[axis]; }

  float low_[3], scale_[3];
};

// Consecutive points of a cloud, in shared memory.
class SlabTile {
 public:
  static constexpr int kWords = 16, kPoints = 32 * kWords;

  // Takes as many of `count` points as fit. The whole block calls this, between two barriers.
  __device__ void fill(const Slabs& slabs, const float* xyz, int count) {
    const int lane = threadIdx.x % 32;
    for (int word = threadIdx.x / 32; word < words_for(count); word += blockDim.x / 32) {
      const int index = 32 * word + 31 - lane;
      const float3 point = load_point(xyz, min(index, count - 1));
      const float coordinates[3] = {point.x, point.y, point.z};
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const int slab = index < count ? slabs.slab_of(axis, coordinates[axis]) : kSlabs;
        // Compares all 32 slabs with this lane's number, a bit at a time.
        unsigned below = 0;
#pragma unroll
        for (int bit = 1; bit < 32; bit *= 2) {
          const unsigned clear = ~__ballot_sync(kWholeWarp, (slab & bit) != 0);
          const unsigned own = (lane & bit) != 0 ? kWholeWarp : 0;
          below = (clear & below) | (own & (clear | below));
        }
        words_[word].below[axis][lane] = below;
        words_[word].coordinates[axis][lane] = coordinates[axis];
      }
    }
  }

  __device__ static int words_for(int count) { return min((count + 31) / 32, kWords); }

  // Calls visit(point, its place in the word) for each of a word's points in `range`, in order.
  template <class Visit>
  __device__ __forceinline__ void for_each_in(const SlabRange& range, int word,
                                              const Visit& visit) const {
    const Word& own = words_[word];
    unsigned left = kWholeWarp;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      left &= own.below[axis][range.end[axis]] & ~own.below[axis][range.begin[axis]];
    while (left != 0) {
      const int bit = 31 - __clz(left);
      left ^= 1U << bit;
      visit(float3{own.coordinates[0][bit], own.coordinates[1][bit], own.coordinates[2][bit]},
            31 - bit);
    }
    __syncwarp();
  }

 private:
  // The first point has the highest bit, which takes one instruction to find. No access has a bank
  // conflict, since each array has one element in each bank.
  struct Word {
    unsigned below[3][32];
    float coordinates[3][32];  // By bit.
  };

  Word words_[kWords];
};

}  // namespace search
}  // namespace cuda
}  // namespace onecu
