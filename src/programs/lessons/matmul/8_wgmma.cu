// Hopper: the Tensor Memory Accelerator (TMA) fills shared memory, and wgmma reads its operands
// straight from there, so threads only give orders. One thread keeps a ring of four slices full,
// and two warpgroups each multiply 64 x 256 of the tile. Blocks stay on their SMs and take tile
// after tile, in pairs that lie one above the other and share the loads of B.
//
// Build it with: nvcc -gencode arch=compute_90a,code=sm_90a 8_wgmma.cu
#include "hopper.cuh"

namespace lessons {
namespace wgmma_tiles {

constexpr int kRows = 128, kColumns = 256, kDepth = 64, kStages = 4;
constexpr int kPair = 2;  // The blocks of a cluster.
constexpr int kMultipliers = 256, kThreads = kMultipliers + 32;
constexpr int kBand = 8;  // In pairs.

struct Slice {
  half a[kRows][kDepth];
  half b[kColumns / 64][kDepth][64];
};

// Pairs of tiles are taken down a band of rows and then across, so that those in progress together
// share much of A and B in L2.
__device__ inline int2 corner_of(int pair, int down, int across) {
  const int band_top = pair / (kBand * across) * kBand, place = pair % (kBand * across);
  const int height = min(kBand, down - band_top);
  return make_int2(place / height * kColumns,
                   ((band_top + place % height) * kPair + blockIdx.x % kPair) * kRows);
}

// A warp's 16 x 256 sums go through shared memory, 32 columns at a time, to leave as whole lines.
__device__ __forceinline__ void store(const float (&sums)[128], float (&table)[16][40],
                                      const Matrix<float>& c, int top, int left) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int part = 0; part < 8; ++part) {
    for (int i = 0; i < 16; i += 2) {
      reinterpret_cast<float2&>(table[lane / 4 + i % 4 * 4][i / 4 * 8 + lane % 4 * 2]) =
          make_float2(sums[16 * part + i], sums[16 * part + i + 1]);
    }
    __syncwarp();
    for (int i = 0; i < 16; i += 4) {
      const int row = i + lane / 8, column = lane % 8 * 4;
      const auto values = reinterpret_cast<const Vector<float>&>(table[row][column]);
      c.store_vector(top + row, left + 32 * part + column, values);
    }
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kThreads, 1)
    matmul_wgmma(const ONECU_GRID_CONSTANT CUtensorMap a, const ONECU_GRID_CONSTANT CUtensorMap b,
                 Matrix<float> c, int depth) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) Slice ring[];
  __shared__ __align__(16) float turntables[kMultipliers / 32][16][40];
  __shared__ hopper::Barrier filled[kStages], emptied[kStages];
  if (threadIdx.x < kStages) {
    filled[threadIdx.x].init(1);
    emptied[threadIdx.x].init(2 * kPair);
  }
  hopper::sync_cluster();

  const int down = pieces(c.rows, kPair * kRows), across = pieces(c.columns, kColumns);
  unsigned turn = 0;  // Counts slices: its stage is turn % kStages, in phase turn / kStages.
  for (int pair = blockIdx.x / kPair; pair < down * across; pair += gridDim.x / kPair) {
    const int2 corner = corner_of(pair, down, across);
    if (threadIdx.x == kMultipliers) {
      for (int first = 0; first < depth; first += kDepth, ++turn) {
        const int stage = turn % kStages;
        emptied[stage].wait(turn / kStages - 1);
        filled[stage].arrive_expecting(sizeof(Slice));
        hopper::copy_box(ring[stage].a, a, corner.y, first, filled[stage]);
        for (int box = blockIdx.x % kPair; box < kColumns / 64; box += kPair) {
          hopper::copy_box_to_pair(ring[stage].b[box], b, first, corner.x + 64 * box,
                                   filled[stage]);
        }
      }
    } else if (threadIdx.x < kMultipliers) {
      const auto release_last_slice = [&] {
        if (threadIdx.x % 128 < kPair) emptied[(turn - 1) % kStages].arrive_in(threadIdx.x % 128);
      };
      float sums[128];
      for (int first = 0; first < depth; first += kDepth, ++turn) {
        const Slice& slice = ring[turn % kStages];
        filled[turn % kStages].wait(turn / kStages);
        hopper::begin_products();
#pragma unroll
        for (int k = 0; k < kDepth; k += 16) {
          hopper::wgmma(sums, &slice.a[threadIdx.x / 128 * 64][k], slice.b[0][k], first + k > 0);
        }
        hopper::commit_products();
        hopper::wait_for_all_but_last_products();
        if (first > 0) release_last_slice();
      }
      hopper::wait_for_products(sums);
      release_last_slice();
      store(sums, turntables[threadIdx.x / 32], c, corner.y + threadIdx.x / 32 * 16, corner.x);
    }
  }
  hopper::sync_cluster();  // A block must not leave while its partner can still signal it.
#endif
}

void solve(const Product<half>& p) {
  constexpr int kBytes = kStages * sizeof(Slice);
  check(cudaFuncSetAttribute(matmul_wgmma, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {kPair, 1, 1};
  const cudaLaunchConfig_t launch{
      dim3(multiprocessors() / kPair * kPair), dim3(kThreads), kBytes, nullptr, &cluster, 1};
  check(cudaLaunchKernelEx(&launch, matmul_wgmma, hopper::boxes_of(p.a, kRows),
                           hopper::boxes_of(p.b, kDepth), Matrix<float>(p.c), p.a.columns));
}

const AddRung rung("wgmma", solve, Needs::kHopper);

}  // namespace wgmma_tiles
}  // namespace lessons
