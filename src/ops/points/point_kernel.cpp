#include "ops/points/point_kernel.h"

#include <algorithm>
#include <string>

#include "backends/cpu/panel_product.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wmma.h"
#include "core/newest_arch.h"
#include "core/scalar.h"

namespace onecu {
namespace {

int padded(int64_t width, int step) { return static_cast<int>(round_up(width, step)); }

}  // namespace

bool kernel_runs(PointKernel kernel, const PointMlpWidths& widths) {
  if (precision_of(kernel) == Precision::kFp32) return true;
  const int narrow_layers = static_cast<int>(widths.size()) - 4;
  if (narrow_layers < 0) return false;
#if ONECU_NEWEST_ARCH >= 90
  if (kernel == PointKernel::kWgmma && narrow_layers > cuda::kWgmmaMaxNarrowLayers) return false;
#endif
  return *std::max_element(widths.begin() + 1, widths.end() - 2) <= kNarrowWidth &&
         widths[widths.size() - 2] <= kWideWidth;
}

std::string widths_text(const PointMlpWidths& widths) {
  std::string text;
  for (const int64_t width : widths) text += concat(text.empty() ? "" : "-", width);
  return text;
}

bool can_prune(PointKernel kernel) { return kernel != PointKernel::kFma; }

PointKernel choose_kernel(PointKernel request, Device device, Precision precision,
                          const std::vector<PointMlpWidths>& mlps) {
  require_usable(device);
  const GpuInfo gpu = device == Device::kCuda ? gpu_info() : GpuInfo();
  auto misfit = mlps.end();
  for (const PointKernel kernel : allowed_kernels(request, device, gpu, precision)) {
    misfit = std::find_if(mlps.begin(), mlps.end(), [&](const PointMlpWidths& widths) {
      return !kernel_runs(kernel, widths);
    });
    if (misfit == mlps.end()) return kernel;
  }
  fail("the ", to_string(request), " kernel cannot run point layers of ", widths_text(*misfit),
       " channels; use auto");
}

PackLayout pack_layout(PointKernel kernel, const PointMlpWidths& widths, int layer) {
  const int64_t in = widths[layer];
  const int64_t out = widths[layer + 1];
  if (kernel == PointKernel::kCpu) {
    return {PackOrder::kGroups, padded(in, 1), padded(out, cpu::kGroupRows), cpu::kGroupRows};
  }
  if (kernel == PointKernel::kFma) {
    return {PackOrder::kGroups, padded(in, cuda::kFmaInputStep), padded(out, cuda::kFmaGroup),
            cuda::kFmaGroup};
  }
  if (layer == 0) return {PackOrder::kGroups, padded(in, 1), kNarrowWidth, kNarrowWidth};
  PackOrder order = PackOrder::kBlocks16;
  int step = cuda::kWmmaWidthStep;
#if ONECU_NEWEST_ARCH >= 90
  if (kernel == PointKernel::kWgmma) order = PackOrder::kSwizzled, step = cuda::kWgmmaWidthStep;
#endif
  if (kernel == PointKernel::kMma) order = PackOrder::kLanes, step = cuda::kMmaWidthStep;
  const int layers_after = static_cast<int>(widths.size()) - 2 - layer;
  if (layers_after > 0)
    return {order, kNarrowWidth, layers_after > 1 ? kNarrowWidth : kWideWidth, 0};
  return {order, kWideWidth, padded(out, step), 0};
}

}  // namespace onecu
