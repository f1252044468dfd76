// The tree costs the same however much went into it, so a thread first adds up eight values. Their
// loads are in flight together, which is what fills the memory bus.
#include "sum.cuh"

namespace lessons {
namespace many_per_thread {

constexpr int kLoads = 8;

__global__ void reduce_many_per_thread(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, first = blockIdx.x * kLoads * Sum::kThreads + t;
  float sum = 0;
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const int i = first + load * Sum::kThreads;
    sum += i < count ? values[i] : 0;
  }
  tree[t] = sum;
#pragma unroll
  for (int stride = Sum::kThreads / 2; stride > 0; stride /= 2) {
    stride >= 32 ? __syncthreads() : __syncwarp();
    if (stride == 32 && t >= 32) return;
    if (t < stride) tree[t] += tree[t + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_many_per_thread, kLoads * Sum::kThreads); }

const AddRung rung("many_per_thread", solve);

}  // namespace many_per_thread
}  // namespace lessons
