// Half of the threads loaded a value and never added. Now each adds two as it loads, and half as
// many blocks do the work.
#include "sum.cuh"

namespace lessons {
namespace add_on_load {

__global__ void reduce_add_on_load(const float* values, int count, float* sums) {
  __shared__ float tree[Sum::kThreads];
  const int t = threadIdx.x, i = blockIdx.x * 2 * blockDim.x + t, j = i + blockDim.x;
  tree[t] = (i < count ? values[i] : 0) + (j < count ? values[j] : 0);
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (t < stride) tree[t] += tree[t + stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[0];
}

void solve(const Sum& sum) { sum.reduce_with(reduce_add_on_load, 2 * Sum::kThreads); }

const AddRung rung("add_on_load", solve);

}  // namespace add_on_load
}  // namespace lessons
