// A tree in shared memory, whose stride doubles. The threads that still add are spread over all the
// warps, so every warp runs every step with most of its lanes idle.
#include "sum.cuh"

namespace lessons {
namespace divergent {

__global__ void reduce_divergent(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  tree[t] = i < count ? values[i] : 0;
  for (int stride = 1; stride < blockDim.x; stride *= 2) {
    __syncthreads();
    if (t % (2 * stride) == 0) tree[t] += tree[t + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_divergent, Sum::kThreads); }

const AddRung rung("divergent", solve);

}  // namespace divergent
}  // namespace lessons
