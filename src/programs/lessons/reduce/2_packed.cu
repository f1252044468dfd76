// The same tree, with the additions given to the first threads, so whole warps drop out. But a
// warp's addresses now lie 2, 4, 8, ... words apart, and collide in the 32 banks.
#include "sum.cuh"

namespace lessons {
namespace packed {

__global__ void reduce_packed(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  tree[t] = i < count ? values[i] : 0;
  for (int stride = 1; stride < blockDim.x; stride *= 2) {
    __syncthreads();
    const int place = 2 * stride * t;
    if (place < blockDim.x) tree[place] += tree[place + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_packed, Sum::kThreads); }

const AddRung rung("packed", solve);

}  // namespace packed
}  // namespace lessons
