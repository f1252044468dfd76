// Farthest point sampling, with a block for each cloud. Two things shorten its chain of picks.
//
// The block first sorts its points into buckets that fill small boxes. A pick cannot lower a
// distance in a bucket whose box is at least as far from it as the bucket's farthest point is from
// the earlier picks, and so most buckets sit out most picks.
//
// Then it makes several picks in each round. Every warp offers its farthest point, with a bound on
// what its farthest would be once that one is picked. The best offer is the next pick. Each further
// offer is the pick after that, as long as no better one comes nearer to it than its distance, or
// leaves a bound that reaches it.
//
// Ties go by a point's index in the cloud, so the result does not depend on the buckets.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/farthest_points.h"
#include "backends/cuda/search/spatial_order.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kMaxSamplingThreads = 1024;

// A point that may be picked next. Squared distances order as their bits do.
struct Candidate {
  int distance_bits;
  int index;

  __device__ static Candidate none() { return {__float_as_int(-1.0F), INT_MAX}; }
  __device__ float distance() const { return __int_as_float(distance_bits); }
  __device__ bool exists() const { return distance_bits >= 0; }
  __device__ bool beats(const Candidate& other) const {
    return distance_bits > other.distance_bits ||
           (distance_bits == other.distance_bits && index < other.index);
  }

  __device__ void consider(float other_distance, int other_index) {
    const Candidate other{__float_as_int(other_distance), other_index};
    if (other.beats(*this)) *this = other;
  }

  __device__ Candidate best_of_warp() const {
    const int farthest = warp_max(distance_bits);
    return {farthest, warp_min(distance_bits == farthest ? index : INT_MAX)};
  }
};

struct Offer {
  Candidate best;
  float3 point;
  int bound_bits;  // No point of the warp is farther than this once `best` is picked.
};

// The picks of one round, in shared memory: x, y, z and the bits of the index.
struct Picks {
  const float4* points;
  int count;
};

// Makes the picks. Buckets::lower(picks) keeps Buckets::offer up to date.
template <class Buckets>
__device__ __forceinline__ void pick_farthest(Buckets& buckets, const float* xyz, int count,
                                              int32_t* indices) {
  __shared__ Offer offers[32];
  __shared__ float4 ranked[32];  // The offers in order. The index is -1 for one that must wait.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const bool is_a_warp = lane < blockDim.x / 32;
  if (threadIdx.x == 0) {
    const float3 first = load_point(xyz, 0);
    ranked[0] = {first.x, first.y, first.z, 0};
    indices[0] = 0;
  }
  __syncthreads();
  Picks picks{ranked, 1};
  for (int done = 1; done < count; done += picks.count) {
    buckets.lower(picks);
    const Offer& own = buckets.offer;
    if (lane == 0) offers[warp] = own;
    __syncthreads();

    const Offer other = offers[is_a_warp ? lane : warp];
    // Warps without points make equal offers, and each needs a rank of its own.
    const bool is_better = own.best.exists() ? other.best.beats(own.best)
                                             : other.best.exists() || (is_a_warp && lane < warp);
    const bool lets_it_pass = squared_distance(other.point, own.point) >= own.best.distance() &&
                              other.bound_bits < own.best.distance_bits;
    const int rank = __popc(__ballot_sync(kWholeWarp, is_better));
    const bool waits = __any_sync(kWholeWarp, is_better && !lets_it_pass);
    if (lane == 0) {
      ranked[rank] = {own.point.x, own.point.y, own.point.z,
                      __int_as_float(waits ? -1 : own.best.index)};
    }
    __syncthreads();

    const int index = is_a_warp ? __float_as_int(ranked[lane].w) : -1;
    picks.count = __clz(__brev(__ballot_sync(kWholeWarp, index < 0)));
    if (threadIdx.x < picks.count && done + lane < count) indices[done + lane] = index;
  }
}

// A warp holds one bucket in registers, with kPoints points for each thread.
template <int kPoints>
class BucketInRegisters {
 public:
  __device__ BucketInRegisters(const float* xyz, const float4* sorted, int size)
      : xyz_(xyz), box_(Box::empty()) {
    const int first = threadIdx.x / 32 * 32 * kPoints + threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      const bool exists = first + 32 * i < size;
      points_[i] = exists ? __ldcg(sorted + first + 32 * i) : float4{NAN, NAN, NAN, 0};
      nearest_[i] = exists ? INFINITY : -1;
      box_.include(points_[i]);
    }
    box_ = box_.of_warp();
    make_offer();
  }

  __device__ void lower(const Picks& picks) {
    const float4 own = picks.points[min(static_cast<int>(threadIdx.x % 32), picks.count - 1)];
    unsigned near =
        __ballot_sync(kWholeWarp, threadIdx.x % 32 < picks.count &&
                                      box_.squared_distance_to(own) < offer.best.distance());
    if (near == 0) return;
    for (; near != 0; near &= near - 1) {
      const float4 pick = picks.points[__ffs(near) - 1];
#pragma unroll
      for (int i = 0; i < kPoints; ++i)
        nearest_[i] = fminf(nearest_[i], squared_distance(points_[i], pick));
    }
    make_offer();
  }

  Offer offer;

 private:
  __device__ void make_offer() {
    float farthest = nearest_[0];
#pragma unroll
    for (int i = 1; i < kPoints; ++i) farthest = fmaxf(farthest, nearest_[i]);
    int index = INT_MAX;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      if (nearest_[i] == farthest) index = min(index, __float_as_int(points_[i].w));
    }
    offer.best = Candidate{__float_as_int(farthest), index}.best_of_warp();
    offer.point = load_point(xyz_, offer.best.index);  // Without points, that is 0.
    float bound = 0;
#pragma unroll
    for (int i = 0; i < kPoints; ++i)
      bound = fmaxf(bound, fminf(nearest_[i], squared_distance(points_[i], offer.point)));
    offer.bound_bits = warp_max(__float_as_int(bound));
  }

  const float* xyz_;
  float4 points_[kPoints];
  float nearest_[kPoints];
  Box box_;
};

// Each thread holds the box and the best candidate of a bucket in global memory, and its whole warp
// visits that bucket when a pick comes near. Neighbouring buckets belong to different warps.
class BucketsInMemory {
 public:
  __device__ BucketsInMemory(const float* xyz, const float4* sorted, float* nearest, int size)
      : xyz_(xyz),
        sorted_(sorted),
        nearest_(nearest),
        size_(size),
        bucket_size_(32 * ((size - 1) / (32 * kMaxSamplingThreads) + 1)) {
    for (int owner = 0; owner < 32; ++owner) {
      Box box = Box::empty();
      Candidate best = Candidate::none();
      for (int i = begin(owner); i < end(owner); i += 32) {
        const float4 point = sorted_[i];
        nearest_[i] = INFINITY;
        box.include(point);
        best.consider(INFINITY, __float_as_int(point.w));
      }
      box = box.of_warp(), best = best.best_of_warp();
      if (owner == threadIdx.x % 32) box_ = box, own_best_ = best;
    }
    make_offer(own_best_.best_of_warp());
  }

  __device__ void lower(const Picks& picks) {
    unsigned own_picks = 0;
    for (int i = 0; i < picks.count; ++i) {
      if (box_.squared_distance_to(picks.points[i]) < own_best_.distance()) own_picks |= 1U << i;
    }
    unsigned owners = __ballot_sync(kWholeWarp, own_picks != 0);
    if (owners == 0) return;
    for (; owners != 0; owners &= owners - 1) {
      const int owner = __ffs(owners) - 1;
      visit(owner, picks, __shfl_sync(kWholeWarp, own_picks, owner));
    }
    // Distances only fall, so the bound of an offer that still stands still holds.
    const Candidate best = own_best_.best_of_warp();
    if (offer.best.beats(best)) make_offer(best);
  }

  Offer offer;

 private:
  __device__ int first(int owner) const { return (32 * owner + threadIdx.x / 32) * bucket_size_; }
  __device__ int begin(int owner) const { return first(owner) + threadIdx.x % 32; }
  __device__ int end(int owner) const { return min(first(owner) + bucket_size_, size_); }

  // Calls use(place, point, its distance) for this thread's part of a bucket.
  template <class Use>
  __device__ void for_each_point(int owner, const Use& use) const {
    constexpr int kLoadsInFlight = 4;
    for (int start = begin(owner); start < end(owner); start += 32 * kLoadsInFlight) {
      float4 points[kLoadsInFlight];
      float distances[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (start + 32 * i >= end(owner)) continue;
        points[i] = sorted_[start + 32 * i], distances[i] = nearest_[start + 32 * i];
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (start + 32 * i < end(owner)) use(start + 32 * i, points[i], distances[i]);
      }
    }
  }

  __device__ void visit(int owner, const Picks& picks, unsigned near) {
    Candidate best = Candidate::none();
    for_each_point(owner, [&](int place, const float4& point, float before) {
      float after = before;
      for (unsigned left = near; left != 0; left &= left - 1)
        after = fminf(after, squared_distance(point, picks.points[__ffs(left) - 1]));
      if (after < before) nearest_[place] = after;
      best.consider(after, __float_as_int(point.w));
    });
    best = best.best_of_warp();
    if (owner == threadIdx.x % 32) own_best_ = best;
  }

  __device__ void make_offer(const Candidate& best) {
    offer.best = best;
    offer.point = load_point(xyz_, best.exists() ? best.index : 0);
    const bool is_owner = own_best_.index == best.index;
    float bound = is_owner ? 0 : fmaxf(own_best_.distance(), 0);
    for_each_point(__ffs(__ballot_sync(kWholeWarp, is_owner)) - 1,
                   [&](int /*place*/, const float4& point, float distance) {
                     bound = fmaxf(bound, fminf(distance, squared_distance(point, offer.point)));
                   });
    offer.bound_bits = warp_max(__float_as_int(bound));
  }

  const float* xyz_;
  const float4* sorted_;
  float* nearest_;
  int size_, bucket_size_;
  Box box_;
  Candidate own_best_;
};

struct SamplingArgs {
  Coordinates points;
  int count;
  int32_t* indices;
  float4* sorted;  // Scratch, with an element for each point, as is `nearest`.
  float* nearest;
};

template <int kPoints, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads) sample_in_registers(SamplingArgs args) {
  ptx::wait_for_earlier_kernels();
  const int64_t cloud = blockIdx.x;
  const int size = args.points.rows.size(cloud);
  float4* sorted = args.sorted + args.points.rows.begin(cloud);
  sort_into_cells<10>(args.points.of_cloud(cloud), size, sorted);
  BucketInRegisters<kPoints> bucket(args.points.of_cloud(cloud), sorted, size);
  pick_farthest(bucket, args.points.of_cloud(cloud), args.count, args.indices + cloud * args.count);
}

__global__ void __launch_bounds__(kMaxSamplingThreads) sample_in_memory(SamplingArgs args) {
  ptx::wait_for_earlier_kernels();
  const int64_t cloud = blockIdx.x, first = args.points.rows.begin(cloud);
  const int size = args.points.rows.size(cloud);
  sort_into_cells<13>(args.points.of_cloud(cloud), size, args.sorted + first);
  BucketsInMemory buckets(args.points.of_cloud(cloud), args.sorted + first, args.nearest + first,
                          size);
  pick_farthest(buckets, args.points.of_cloud(cloud), args.count,
                args.indices + cloud * args.count);
}

// False if the largest cloud does not fit the block's registers.
template <int kPoints, int kMaxThreads>
bool launch_in_registers(const SamplingArgs& args) {
  const CloudRows& rows = args.points.rows;
  if (rows.largest > kPoints * kMaxThreads) return false;
  const auto threads = static_cast<unsigned>(32 * ceil_div(rows.largest, 32 * kPoints));
  launch_pdl_in_graph("farthest_points", sample_in_registers<kPoints, kMaxThreads>,
                      {dim3(rows.clouds()), threads, 0}, args);
  return true;
}

}  // namespace search

void farthest_points(const Coordinates& points, int64_t rows, int count, int32_t* indices) {
  const TensorOf<float4> sorted({rows}, Device::kCuda);
  search::SamplingArgs args{points, count, indices, sorted.data(), nullptr};
  // More warps make more offers, and so more picks in a round.
  if (search::launch_in_registers<2, 1024>(args) || search::launch_in_registers<4, 1024>(args) ||
      search::launch_in_registers<16, 512>(args))
    return;
  const Tensor nearest({rows}, Device::kCuda);
  args.nearest = nearest.data();
  launch_pdl_in_graph("farthest_points", search::sample_in_memory,
                      {dim3(points.rows.clouds()), search::kMaxSamplingThreads, 0}, args);
}

}  // namespace cuda
}  // namespace onecu
