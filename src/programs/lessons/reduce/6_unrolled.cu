// With the block's size a constant, the compiler lays the whole tree out flat: no loop, and every
// offset inside its instruction.
#include "sum.cuh"

namespace lessons {
namespace unrolled {

__global__ void reduce_unrolled(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * 2 * Sum::kThreads + t, j = i + Sum::kThreads;
  tree[t] = (i < count ? values[i] : 0) + (j < count ? values[j] : 0);
#pragma unroll
  for (int stride = Sum::kThreads / 2; stride > 0; stride /= 2) {
    stride >= 32 ? __syncthreads() : __syncwarp();
    if (stride == 32 && t >= 32) return;
    if (t < stride) tree[t] += tree[t + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_unrolled, 2 * Sum::kThreads); }

const AddRung rung("unrolled", solve);

}  // namespace unrolled
}  // namespace lessons
