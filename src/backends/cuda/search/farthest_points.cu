// Farthest point sampling, with a block for each cloud. Two things shorten its chain of picks.
//
// The block first sorts its points into buckets that fill small boxes. A pick only lowers distances
// that are below its own, so it skips every bucket whose box is at least that far from it.
//
// Then it makes dozens of picks in each round. The candidates are all the points whose distance
// reaches a threshold. A candidate is picked if each better one is at least that better one's
// distance away from it. No earlier pick can then change it, and it changes no earlier pick. The
// picks are therefore the right ones, but not quite in order, and they are sorted at the end.
//
// Ties go by a point's index in the cloud, so the result does not depend on the buckets.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/farthest_points.h"
#include "backends/cuda/search/spatial_order.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kMaxSamplingThreads = 1024;
// A round compares every pair of its candidates, so more of them do not pay.
constexpr int kWantedCandidates = 44, kMaxCandidates = 256;
constexpr int kLanesPerCandidate = 8;
constexpr int kFirstSinglePicks = 5;  // So few are too far apart to share a round.

// A point that may be picked next. Squared distances order as their bits do.
struct alignas(8) Candidate {
  int index;
  int distance_bits;

  __device__ static Candidate none() { return {INT_MAX, __float_as_int(-1.0F)}; }
  __device__ static Candidate of(const float4& point, float distance) {
    return {__float_as_int(point.w), __float_as_int(distance)};
  }

  __device__ float distance() const { return __int_as_float(distance_bits); }
  __device__ bool beats(const Candidate& other) const { return key() > other.key(); }

  __device__ void consider(const Candidate& other) {
    if (other.beats(*this)) *this = other;
  }

  __device__ Candidate best_of_warp() const {
    const int farthest = warp_max(distance_bits);
    return {warp_min(distance_bits == farthest ? index : INT_MAX), farthest};
  }

 private:
  __device__ int64_t key() const {
    return static_cast<int64_t>(uint64_t{static_cast<unsigned>(distance_bits)} << 32 |
                                ~static_cast<unsigned>(index));
  }
};

// An entry in a cloud's list of picks. The bounds on distances say how far it is out of order.
struct alignas(16) Pick {
  Candidate candidate;
  int floor_bits;    // Of this and all earlier entries.
  int ceiling_bits;  // Of this and all later entries.
};

// One round's lists, in shared memory. The counts run on through all rounds, so that nothing has
// to reset them.
struct SamplingRound {
  Candidate candidates[kMaxCandidates];
  float4 points[kMaxCandidates];  // Of the candidates, with the distance last.
  float4 picks[kMaxCandidates];   // Likewise.
  unsigned candidate_count;
  int pick_count;
};

// The worst point that is still a candidate. It falls at the pace that gives about
// kWantedCandidates. Where too many points tie, as on a lattice, it moves through their indices.
// While it is not set, a round picks only the farthest point.
class Threshold {
 public:
  __device__ explicit Threshold(int point_count) : point_count_(point_count) {}

  __device__ bool is_set() const { return worst_.distance_bits > 0; }
  __device__ const Candidate& worst() const { return worst_; }

  // It never falls below `floor`.
  __device__ void set_below(int top_bits, const Candidate& floor) {
    worst_ = floor;
    worst_.consider({INT_MAX, top_bits - bits_step_});
  }

  // After a round with too many candidates, of which `sample` was among the best.
  __device__ void raise_to(const Candidate& sample) {
    const bool ties = sample.distance_bits == worst_.distance_bits;
    worst_ = {ties ? sample.index : INT_MAX, sample.distance_bits};
    bits_step_ /= 2, index_step_ = kMaxCandidates;
  }

  // After any other round.
  __device__ void lower(unsigned candidates, const Candidate& floor) {
    const float factor = __fdividef(2 * kWantedCandidates, candidates + kWantedCandidates);
    if (worst_.index < point_count_ && worst_.beats(floor)) {
      index_step_ = min(static_cast<int>(index_step_ * factor) + 1, point_count_);
      worst_.index =
          point_count_ - worst_.index > index_step_ ? worst_.index + index_step_ : INT_MAX;
      worst_.consider(floor);
      return;
    }
    bits_step_ = min(static_cast<int>(bits_step_ * factor) + 1, kBitsOfADoubling);
    set_below(worst_.distance_bits, floor);
    if (candidates == 0) worst_ = Candidate::none();
  }

 private:
  static constexpr int kBitsOfADoubling = 1 << 23;

  const int point_count_;
  Candidate worst_ = Candidate::none();
  int bits_step_ = kBitsOfADoubling / 8, index_step_ = 0;
};

// Makes a cloud's picks, and writes their indices in order. The whole block runs it.
template <class Buckets>
class Sampler {
 public:
  __device__ Sampler(Buckets& buckets, SamplingRound& round, const float* xyz, Pick* picks)
      : buckets_(buckets), round_(round), xyz_(xyz), picks_(picks) {}

  __device__ __forceinline__ void run(int point_count, int count, const IndexWriter& found) {
    if (threadIdx.x == 0) round_.candidate_count = 0, round_.pick_count = 0;
    __syncthreads();
    Threshold threshold(point_count);
    // Once there are enough picks, only a point that beats this one can come before any of them.
    Candidate needed{INT_MAX, 1};
    int repeated = 0;
    for (;;) {
      const int before = total_;
      unsigned candidates = 0;
      Candidate top = Candidate::none();
      if (threshold.is_set()) {
        candidates = list_candidates(threshold.worst());
        if (candidates > kMaxCandidates) {
          threshold.raise_to(
              round_.candidates[threadIdx.x % 32 * (kMaxCandidates / 32)].best_of_warp());
          __syncthreads();
          continue;
        }
        if (candidates > 0 && worst_.beats(threshold.worst())) worst_ = threshold.worst();
        pick_candidates(candidates);
      } else {
        top = farthest();
        const float3 point = load_point(xyz_, top.index);
        // A point that picking does not lower stays the farthest for ever.
        repeated = top.index;
        if (needed.beats(top) || !(squared_distance(point, point) < top.distance())) break;
        if (worst_.beats(top)) worst_ = top;
        if (threadIdx.x == 0) add_pick(round_.pick_count++, top, point, top.distance_bits);
      }
      __syncthreads();
      total_ = round_.pick_count;
      if (before < count && total_ >= count) needed = worst_;
      if (threshold.is_set()) {
        threshold.lower(candidates, needed);
      } else if (total_ >= kFirstSinglePicks && top.distance() < INFINITY) {
        threshold.set_below(top.distance_bits, needed);
      }
      for (int first = 0; first < total_ - before; first += 32)
        buckets_.lower(round_.picks + first, min(total_ - before - first, 32));
    }
    write_in_order(count, found);
    for (int place = total_ + threadIdx.x; place < count; place += blockDim.x)
      found.set(place, repeated);
  }

 private:
  __device__ __forceinline__ Candidate farthest() {
    const Candidate own = buckets_.best().best_of_warp();
    const unsigned lane = threadIdx.x % 32;
    if (lane == 0) round_.candidates[threadIdx.x / 32] = own;
    __syncthreads();
    return round_.candidates[lane < blockDim.x / 32 ? lane : 0].best_of_warp();
  }

  // Returns how many there are, though the list may not hold them all.
  __device__ __forceinline__ unsigned list_candidates(const Candidate& worst) {
    buckets_.list_from(
        worst, [&](unsigned count) { return atomicAdd(&round_.candidate_count, count) - listed_; },
        [&](unsigned place, const float4& point, float distance) {
          if (place >= kMaxCandidates) return;
          round_.candidates[place] = Candidate::of(point, distance);
          round_.points[place] = {point.x, point.y, point.z, distance};
        });
    __syncthreads();
    const unsigned count = round_.candidate_count - listed_;
    listed_ += count;
    return count;
  }

  __device__ __forceinline__ void pick_candidates(int count) {
    const int lane = threadIdx.x % 32, part = lane % kLanesPerCandidate;
    for (int first = threadIdx.x / 32 * (32 / kLanesPerCandidate); first < count;
         first += blockDim.x / kLanesPerCandidate) {
      const int number = first + lane / kLanesPerCandidate;
      const Candidate own = round_.candidates[min(number, count - 1)];
      const float4 point = round_.points[min(number, count - 1)];
      bool waits = number >= count;
      int top_bits = 0;
#pragma unroll 4
      for (int start = 0; start < count; start += kLanesPerCandidate) {
        const int i = min(start + part, count - 1);
        const float4 other = round_.points[i];
        const Candidate rival = round_.candidates[i];
        waits |= rival.beats(own) & (squared_distance(other, point) < other.w);
        top_bits = max(top_bits, rival.distance_bits);
      }
      top_bits = warp_max(top_bits);
      const unsigned waiting = __ballot_sync(kWholeWarp, waits) >> (lane - part);
      if (part == 0 && (waiting & ((1U << kLanesPerCandidate) - 1)) == 0)
        add_pick(atomicAdd(&round_.pick_count, 1), own, point, top_bits);
    }
  }

  template <class Point>
  __device__ __forceinline__ void add_pick(int place, const Candidate& pick, const Point& point,
                                           int top_bits) {
    round_.picks[place - total_] = {point.x, point.y, point.z, pick.distance()};
    picks_[place] = {pick, worst_.distance_bits, top_bits};
  }

  // A warp ranks 32 picks among those that the bounds leave in doubt.
  __device__ __forceinline__ void write_in_order(int count, const IndexWriter& found) const {
    const int lane = threadIdx.x % 32;
    for (int first = threadIdx.x - lane; first < total_; first += blockDim.x) {
      const Candidate own = picks_[min(first + lane, total_ - 1)].candidate;
      const int most = warp_max(own.distance_bits), least = warp_min(own.distance_bits);
      int begin = first, end = first + 32;
      while (begin > 0 && picks_[begin - 1].floor_bits <= most) begin -= 32;
      while (end < total_ && picks_[end].ceiling_bits >= least) end += 32;
      int rank = begin;
#pragma unroll 8
      for (int i = begin; i < min(end, total_); ++i) rank += picks_[i].candidate.beats(own);
      if (first + lane < total_ && rank < count) found.set(rank, own.index);
    }
  }

  Buckets& buckets_;
  SamplingRound& round_;
  const float* xyz_;
  Pick* picks_;
  int total_ = 0;
  unsigned listed_ = 0;
  Candidate worst_{0, INT_MAX};  // It beats none of the picks.
};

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
  }

  // For at most 32 picks.
  __device__ __forceinline__ void lower(const float4* picks, int count) {
    const int lane = threadIdx.x % 32;
    const float4 own = picks[min(lane, count - 1)];
    unsigned near =
        __ballot_sync(kWholeWarp, lane < count && box_.squared_distance_to(own) < own.w);
    while (near != 0) {
      // Two at a time, to share the wait for shared memory. The last may be taken twice.
      const int low = __ffs(near) - 1, high = 31 - __clz(near);
      const float4 a = picks[low], b = picks[high];
      near &= ~(1U << low | 1U << high);
#pragma unroll
      for (int i = 0; i < kPoints; ++i)
        nearest_[i] = fminf(nearest_[i], squared_distance(points_[i], a));
      if (low == high) break;
#pragma unroll
      for (int i = 0; i < kPoints; ++i)
        nearest_[i] = fminf(nearest_[i], squared_distance(points_[i], b));
    }
  }

  // Of this thread's points.
  __device__ __forceinline__ Candidate best() const {
    Candidate best = Candidate::of(points_[0], nearest_[0]);
#pragma unroll
    for (int i = 1; i < kPoints; ++i) best.consider(Candidate::of(points_[i], nearest_[i]));
    return best;
  }

  // Calls put(place, point, its distance) for each point that `worst` does not beat.
  // reserve(count) gives the first of that many places.
  template <class Reserve, class Put>
  __device__ __forceinline__ void list_from(const Candidate& worst, const Reserve& reserve,
                                            const Put& put) const {
    unsigned listed = 0;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      if (!worst.beats(Candidate::of(points_[i], nearest_[i]))) listed |= 1U << i;
    }
    if (listed == 0) return;
    unsigned place = reserve(__popc(listed));
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      if ((listed >> i & 1) != 0) put(place++, points_[i], nearest_[i]);
    }
  }

 private:
  float4 points_[kPoints];
  float nearest_[kPoints];
  Box box_;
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
        const float4 point = sorted_[i];
        nearest_[i] = INFINITY;
        box.include(point);
        best.consider(Candidate::of(point, INFINITY));
      }
      box = box.of_warp(), best = best.best_of_warp();
      if (owner == threadIdx.x % 32) box_ = box, own_best_ = best;
    }
  }

  __device__ void lower(const float4* picks, int count) {
    unsigned own_picks = 0;
    for (int i = 0; i < count; ++i) {
      if (box_.squared_distance_to(picks[i]) < own_best_.distance()) own_picks |= 1U << i;
    }
    for (unsigned owners = __ballot_sync(kWholeWarp, own_picks != 0); owners != 0;
         owners &= owners - 1) {
      const int owner = __ffs(owners) - 1;
      visit(owner, picks, __shfl_sync(kWholeWarp, own_picks, owner));
    }
  }

  __device__ Candidate best() const { return own_best_; }

  template <class Reserve, class Put>
  __device__ void list_from(const Candidate& worst, const Reserve& reserve, const Put& put) const {
    for (unsigned owners = __ballot_sync(kWholeWarp, !worst.beats(own_best_)); owners != 0;
         owners &= owners - 1) {
      for_each_point(__ffs(owners) - 1, [&](int /*place*/, const float4& point, float distance) {
        if (!worst.beats(Candidate::of(point, distance))) put(reserve(1), point, distance);
      });
    }
  }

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

  __device__ void visit(int owner, const float4* picks, unsigned near) {
    Candidate best = Candidate::none();
    for_each_point(owner, [&](int place, const float4& point, float before) {
      float after = before;
      for (unsigned left = near; left != 0; left &= left - 1)
        after = fminf(after, squared_distance(point, picks[__ffs(left) - 1]));
      if (after < before) nearest_[place] = after;
      best.consider(Candidate::of(point, after));
    });
    best = best.best_of_warp();
    if (owner == threadIdx.x % 32) own_best_ = best;
  }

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
  int32_t* rows;  // See SearchArgs.
  // Scratch, with an element for each point. No point is picked twice.
  float4* sorted;
  Pick* picks;
  float* nearest;
};

template <class Buckets>
__device__ __forceinline__ void sample_own_cloud(const SamplingArgs& args, Buckets buckets) {
  __shared__ SamplingRound round;
  const int64_t cloud = blockIdx.x;
  const auto first = static_cast<int>(args.points.rows.begin(cloud));
  Sampler<Buckets>(buckets, round, args.points.of_cloud(cloud), args.picks + first)
      .run(args.points.rows.size(cloud), args.count,
           IndexWriter{args.indices, args.rows, first}.from(cloud * args.count));
}

template <int kPoints, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads) sample_in_registers(SamplingArgs args) {
  ptx::wait_for_earlier_kernels();
  const int size = args.points.rows.size(blockIdx.x);
  float4* sorted = args.sorted + args.points.rows.begin(blockIdx.x);
  sort_into_cells<10>(args.points.of_cloud(blockIdx.x), size, sorted);
  sample_own_cloud(args, BucketInRegisters<kPoints>(sorted, size));
}

__global__ void __launch_bounds__(kMaxSamplingThreads) sample_in_memory(SamplingArgs args) {
  ptx::wait_for_earlier_kernels();
  const int64_t first = args.points.rows.begin(blockIdx.x);
  const int size = args.points.rows.size(blockIdx.x);
  sort_into_cells<13>(args.points.of_cloud(blockIdx.x), size, args.sorted + first);
  sample_own_cloud(args, BucketsInMemory(args.sorted + first, args.nearest + first, size));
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

void farthest_points(const Coordinates& points, int64_t point_count, int count, int32_t* indices,
                     int32_t* rows) {
  const TensorOf<float4> sorted({point_count}, Device::kCuda);
  const TensorOf<search::Pick> picks({point_count}, Device::kCuda);
  search::SamplingArgs args{points, count, indices, rows, sorted.data(), picks.data(), nullptr};
  if (search::launch_in_registers<2, 512>(args) || search::launch_in_registers<4, 1024>(args) ||
      search::launch_in_registers<16, 512>(args))
    return;
  const Tensor nearest({point_count}, Device::kCuda);
  args.nearest = nearest.data();
  launch_pdl_in_graph("farthest_points", search::sample_in_memory,
                      {dim3(points.rows.clouds()), search::kMaxSamplingThreads, 0}, args);
}

}  // namespace cuda
}  // namespace onecu
