// The last six steps concern one warp, so the others leave. Its lanes need not run in step, so it
// still has a barrier of its own, which is cheap.
#include "sum.cuh"

namespace lessons {
namespace last_warp {

__global__ void reduce_last_warp(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * 2 * blockDim.x + t, j = i + blockDim.x;
  tree[t] = (i < count ? values[i] : 0) + (j < count ? values[j] : 0);
  for (int stride = blockDim.x / 2; stride > 32; stride /= 2) {
    __syncthreads();
    if (t < stride) tree[t] += tree[t + stride];
  }
  __syncthreads();
  if (t >= 32) return;
  for (int stride = 32; stride > 0; stride /= 2) {
    if (t < stride) tree[t] += tree[t + stride];
    __syncwarp();
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_last_warp, 2 * Sum::kThreads); }

const AddRung rung("last_warp", solve);

}  // namespace last_warp
}  // namespace lessons
