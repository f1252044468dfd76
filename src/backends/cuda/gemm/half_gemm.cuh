// The fp16 GEMM kernel: a loader, a mainloop and an epilogue. See docs/gemm.md.
//
// A block computes one tile of the result. Every tile shape adds along k in the same order, so a
// row's result depends neither on the shape nor on the other rows.
#pragma once

#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/tile/accumulator_tile.cuh"
#include "backends/half_gemm_args.h"

namespace onecu {
namespace cuda {

// Runs an element-wise epilogue. One that combines rows or columns specialises this template.
// `shared` is the mainloop's memory, which it may reuse after a barrier.
template <class Epilogue>
struct EpilogueRunner {
  template <class Shape>
  __device__ __forceinline__ static void run(const Epilogue& epilogue, AccumulatorTile<Shape>& tile,
                                             TileOrigin origin, char* /*shared*/) {
#pragma unroll
    for (int j = 0; j < tile.kPieces; ++j) {
#pragma unroll
      for (int i = 0; i < tile.kRows; ++i) {
        epilogue.store(origin.row + tile.row(i), origin.column / 8 + tile.piece(j), tile.at[i][j]);
      }
    }
  }
};

// Neighbouring blocks take the same rows, so that A comes from device memory only once.
template <class Mainloop, class Loader, class Epilogue>
__global__ void __launch_bounds__(Mainloop::Shape::kThreads, Mainloop::kBlocksPerSm)
    half_gemm(const Loader a, const HalfWeights b, const Epilogue epilogue, unsigned column_tiles) {
  using Shape = typename Mainloop::Shape;
  extern __shared__ __align__(1024) char half_gemm_shared[];
  const TileOrigin origin{static_cast<int>(blockIdx.x / column_tiles * Shape::kRows),
                          static_cast<int>(blockIdx.x % column_tiles * Shape::kColumns)};
  AccumulatorTile<Shape> tile = Mainloop::run(a, b, origin, half_gemm_shared);
  EpilogueRunner<Epilogue>::run(epilogue, tile, origin, half_gemm_shared);
}

template <class Mainloop>
int64_t count_tiles(int rows, const HalfWeights& b) {
  return ceil_div(rows, Mainloop::Shape::kRows) * ceil_div(b.columns, Mainloop::Shape::kColumns);
}

template <class Mainloop, class Loader, class Epilogue>
void launch_half_gemm(const char* name, const Loader& a, const HalfWeights& b,
                      const Epilogue& epilogue) {
  using Shape = typename Mainloop::Shape;
  const auto kernel = half_gemm<Mainloop, Loader, Epilogue>;
  allow_shared_bytes(kernel, Mainloop::kSharedBytes);
  launch_pdl_in_graph(
      name, kernel,
      {dim3(count_tiles<Mainloop>(a.rows, b)), dim3(Shape::kThreads), Mainloop::kSharedBytes}, a, b,
      epilogue, static_cast<unsigned>(ceil_div(b.columns, Shape::kColumns)));
}

}  // namespace cuda
}  // namespace onecu
