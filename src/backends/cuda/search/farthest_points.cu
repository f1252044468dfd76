// Farthest point sampling, with a block for each cloud and one barrier for each pick.
//
// The block first sorts its points into buckets that fill small boxes. A pick cannot lower a
// distance in a bucket whose box is at least as far from it as the bucket's farthest point is from
// the earlier picks, and so most buckets sit out most picks. Ties go by a point's index in the
// cloud, so the result does not depend on the buckets.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/farthest_points.h"
#include "backends/cuda/search/spatial_order.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kMaxSamplingThreads = 1024;

// A point that may be picked next. Squared distances order as their bits do.
struct __align__(8) Candidate {
  int distance_bits;
  int index;

  __device__ static Candidate none() { return {__float_as_int(-1.0F), INT_MAX}; }
  __device__ float distance() const { return __int_as_float(distance_bits); }

  __device__ void consider(float other_distance, int other_index) {
    const int bits = __float_as_int(other_distance);
    if (bits > distance_bits || (bits == distance_bits && other_index < index))
      *this = {bits, other_index};
  }

  __device__ Candidate best_of_warp() const {
    const int farthest = warp_max(distance_bits);
    return {farthest, warp_min(distance_bits == farthest ? index : INT_MAX)};
  }
};

// Makes the picks. Buckets::after_pick(point) returns the best candidate of the warp.
template <class Buckets>
__device__ __forceinline__ void pick_farthest(Buckets& buckets, const float* xyz, int count,
                                              int32_t* picks) {
  // A warp may write for the next pick while another still reads for this one.
  __shared__ Candidate offers[2][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (warp == 0) offers[0][lane] = offers[1][lane] = Candidate::none();
  __syncthreads();
  int latest = 0;
  if (threadIdx.x == 0) picks[0] = 0;
#pragma unroll 2
  for (int i = 1; i < count; ++i) {
    const Candidate offer = buckets.after_pick(load_point(xyz, latest));
    if (lane == 0) offers[i % 2][warp] = offer;
    __syncthreads();
    const Candidate offered = offers[i % 2][lane];
    latest = offered.best_of_warp().index;
    if (threadIdx.x == 0) picks[i] = latest;
  }
}

// A warp holds one bucket in registers, with kPoints points for each thread.
template <int kPoints>
class BucketInRegisters {
 public:
  __device__ BucketInRegisters(const float4* sorted, int size) : box_(Box::empty()) {
    const int first = threadIdx.x / 32 * 32 * kPoints + threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      const bool exists = first + 32 * i < size;
      points_[i] = exists ? __ldcg(sorted + first + 32 * i) : float4{NAN, NAN, NAN, 0};
      nearest_[i] = exists ? INFINITY : -1;
      box_.include(points_[i]);
    }
    box_ = box_.of_warp();
    find_best();
  }

  __device__ Candidate after_pick(const float3& pick) {
    if (box_.squared_distance_to(pick) >= best_.distance()) return best_;
#pragma unroll
    for (int i = 0; i < kPoints; ++i)
      nearest_[i] = fminf(nearest_[i], squared_distance(points_[i], pick));
    find_best();
    return best_;
  }

 private:
  __device__ void find_best() {
    float farthest = nearest_[0];
#pragma unroll
    for (int i = 1; i < kPoints; ++i) farthest = fmaxf(farthest, nearest_[i]);
    int index = INT_MAX;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      if (nearest_[i] == farthest) index = min(index, __float_as_int(points_[i].w));
    }
    best_ = Candidate{__float_as_int(farthest), index}.best_of_warp();
  }

  float4 points_[kPoints];
  float nearest_[kPoints];
  Box box_;
  Candidate best_;
};

// Each thread holds the box and the best candidate of a bucket in global memory, and its whole warp
// visits that bucket when a pick comes near. Neighbouring buckets belong to different warps.
class BucketsInMemory {
 public:
  __device__ BucketsInMemory(const float4* sorted, float* nearest, int size)
      : sorted_(sorted),
        nearest_(nearest),
        size_(size),
        bucket_size_(32 * ((size - 1) / (32 * kMaxSamplingThreads) + 1)) {
    for (int owner = 0; owner < 32; ++owner) {
      Box box = Box::empty();
      Candidate best = Candidate::none();
      for (int i = begin(owner); i < end(owner); i += 32) {
        const float4 point = __ldcg(sorted_ + i);
        __stcg(nearest_ + i, INFINITY);
        box.include(point);
        best.consider(INFINITY, __float_as_int(point.w));
      }
      box = box.of_warp(), best = best.best_of_warp();
      if (owner == threadIdx.x % 32) box_ = box, own_best_ = best;
    }
    best_ = own_best_.best_of_warp();
  }

  __device__ Candidate after_pick(const float3& pick) {
    unsigned near =
        __ballot_sync(kWholeWarp, box_.squared_distance_to(pick) < own_best_.distance());
    if (near == 0) return best_;
    for (; near != 0; near &= near - 1) visit(__ffs(near) - 1, pick);
    best_ = own_best_.best_of_warp();
    return best_;
  }

 private:
  static constexpr int kLoadsInFlight = 4;

  __device__ int first(int owner) const { return (32 * owner + threadIdx.x / 32) * bucket_size_; }
  __device__ int begin(int owner) const { return first(owner) + threadIdx.x % 32; }
  __device__ int end(int owner) const { return min(first(owner) + bucket_size_, size_); }

  __device__ void visit(int owner, const float3& pick) {
    Candidate best = Candidate::none();
    const int last = end(owner) - 1;
    for (int start = begin(owner); start <= last; start += 32 * kLoadsInFlight) {
      float4 points[kLoadsInFlight];
      float before[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int at = start + 32 * i <= last ? start + 32 * i : start;
        points[i] = __ldcg(sorted_ + at), before[i] = __ldcg(nearest_ + at);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const float after = fminf(before[i], squared_distance(points[i], pick));
        if (after < before[i] && start + 32 * i <= last) __stcg(nearest_ + start + 32 * i, after);
        best.consider(after, __float_as_int(points[i].w));
      }
    }
    best = best.best_of_warp();
    if (owner == threadIdx.x % 32) own_best_ = best;
  }

  const float4* sorted_;
  float* nearest_;
  int size_, bucket_size_;
  Box box_;
  Candidate own_best_, best_;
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
  BucketInRegisters<kPoints> bucket(sorted, size);
  pick_farthest(bucket, args.points.of_cloud(cloud), args.count, args.indices + cloud * args.count);
}

__global__ void __launch_bounds__(kMaxSamplingThreads) sample_in_memory(SamplingArgs args) {
  ptx::wait_for_earlier_kernels();
  const int64_t cloud = blockIdx.x, first = args.points.rows.begin(cloud);
  const int size = args.points.rows.size(cloud);
  sort_into_cells<13>(args.points.of_cloud(cloud), size, args.sorted + first);
  BucketsInMemory buckets(args.sorted + first, args.nearest + first, size);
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
  if (search::launch_in_registers<4, 256>(args) || search::launch_in_registers<8, 512>(args) ||
      search::launch_in_registers<16, 512>(args))
    return;
  const Tensor nearest({rows}, Device::kCuda);
  args.nearest = nearest.data();
  launch_pdl_in_graph("farthest_points", search::sample_in_memory,
                      {dim3(points.rows.clouds()), search::kMaxSamplingThreads, 0}, args);
}

}  // namespace cuda
}  // namespace onecu
