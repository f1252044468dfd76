// Im2colLoader and ImageEpilogue on the shared mainloops. All that is left to do here is to choose
// the tile.
#include <algorithm>

#include "backends/cuda/gemm/conv2d_half.h"
#include "backends/cuda/gemm/half_gemm.cuh"
#include "backends/cuda/gemm/mainloop_wgmma.cuh"
#include "backends/cuda/gemm/mainloop_wmma.cuh"

namespace onecu {
namespace cuda {
namespace half_conv {

template <class Mainloop>
void launch(const HalfConvArgs& args) {
  launch_half_gemm<Mainloop>("conv2d_half", args.input, args.weights, args.epilogue);
}

template <class Mainloop>
bool launch_if_it_fills_the_card(const HalfConvArgs& args) {
  const int64_t tiles = count_tiles<Mainloop>(args.input.rows, args.weights);
  if (5 * tiles < 3 * gpu_info().multiprocessors) return false;
  launch<Mainloop>(args);
  return true;
}

}  // namespace half_conv

// Of the tiles with 128 rows, it takes the widest that wastes no more columns than the others. If
// that leaves too many SMs idle, it takes a smaller tile. Those wait on memory for longer than they
// multiply, so they have more stages.
void conv2d_half_wgmma(const HalfConvArgs& args) {
  using half_conv::launch_if_it_fills_the_card;
  const auto padded = [&](int width) { return round_up(args.weights.columns, width); };
  auto large = launch_if_it_fills_the_card<WgmmaMainloop<128, 64, 3>>;
  if (padded(96) <= padded(64)) large = launch_if_it_fills_the_card<WgmmaMainloop<128, 96, 4>>;
  if (padded(128) <= std::min(padded(96), padded(64))) {
    large = launch_if_it_fills_the_card<WgmmaMainloop<128, 128, 3>>;
  }
  if (large(args) || launch_if_it_fills_the_card<WgmmaMainloop<64, 64, 6>>(args)) return;
  half_conv::launch<WgmmaMainloop<64, 32, 8>>(args);
}

void conv2d_half_wmma(const HalfConvArgs& args) { half_conv::launch<WmmaMainloop<64>>(args); }

}  // namespace cuda
}  // namespace onecu
