// The stride halves: the upper half is added onto the lower. Neighbouring threads use neighbouring
// words, so no bank is asked twice.
#include "sum.cuh"

namespace lessons {
namespace sequential {

__global__ void reduce_sequential(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  tree[t] = i < count ? values[i] : 0;
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (t < stride) tree[t] += tree[t + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_sequential, Sum::kThreads); }

const AddRung rung("sequential", solve);

}  // namespace sequential
}  // namespace lessons
