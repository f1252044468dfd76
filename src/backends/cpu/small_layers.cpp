#include "backends/cpu/small_layers.h"

#include <algorithm>

#include "backends/cpu/panel_product.h"
#include "core/scalar.h"

namespace onecu {
namespace cpu {
namespace {

bool panel_is_finite(const float* panel, int64_t channels) {
  int faults = 0;  // A count with no early exit, so that the loop is vectorised.
  for (int64_t i = 0; i < channels * kPanelColumns; ++i) faults += is_finite(panel[i]) ? 0 : 1;
  return faults == 0;
}

}  // namespace

SmallLayers::SmallLayers(const PointMlpArgs& args) : args_(args) {
  int64_t widest = args.channels;
  for (int i = 0; i + 1 < args.depth; ++i) widest = std::max<int64_t>(widest, args.layers[i].out);
  panels_ = Tensor({2, widest, kPanelColumns}, Device::kCpu);
}

const float* SmallLayers::run(int64_t cloud, int64_t first_row, int64_t end, bool& finite) {
  float* input = panels_.data();
  float* output = input + panels_.elements() / 2;
  for (int64_t lane = 0; lane < kPanelColumns; ++lane) {
    const float* point = args_.points + std::min(first_row + lane, end - 1) * args_.channels;
    for (int64_t c = 0; c < args_.channels; ++c) input[c * kPanelColumns + lane] = point[c];
  }
  finite = finite && panel_is_finite(input, args_.channels);
  for (int index = 0; index + 1 < args_.depth; ++index) {
    const PackedLayer& layer = args_.layers[index];
    multiply_panel({layer.weight_for<float>(cloud), input, layer.out, layer.in, PanelResult::kRelu,
                    layer.bias, output});
    finite = finite && panel_is_finite(output, layer.out);
    std::swap(input, output);
  }
  return input;
}

}  // namespace cpu
}  // namespace onecu
