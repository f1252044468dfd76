#include "ops/points/point_kernel.h"

#include <algorithm>
#include <string>

#include "backends/cpu/panel_product.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_fma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wgmma.h"
#include "backends/cuda/point_mlp/dense/point_mlp_max_wmma.h"
#include "backends/cuda/point_mlp/pruned/sort_into_tiles.h"
#include "core/scalar.h"

namespace onecu {
namespace {

bool kernel_runs(PointKernel kernel, const PointMlpWidths& widths) {
  if (precision_of(kernel) == Precision::kFp32) return true;
  const int narrow_layers = static_cast<int>(widths.size()) - 4;
  if (narrow_layers < 0) return false;
  if (kernel == PointKernel::kWgmma && narrow_layers > cuda::kWgmmaMaxNarrowLayers) return false;
  return *std::max_element(widths.begin() + 1, widths.end() - 2) <= kNarrowWidth &&
         widths[widths.size() - 2] <= kWideWidth;
}

// The first of `mlps` that `kernel` cannot run, as "3-64-256-1024", or nothing.
std::string first_misfit(PointKernel kernel, const std::vector<PointMlpWidths>& mlps) {
  std::string text;
  for (const PointMlpWidths& widths : mlps) {
    if (kernel_runs(kernel, widths)) continue;
    for (const int64_t width : widths) text += concat(text.empty() ? "" : "-", width);
    break;
  }
  return text;
}

int padded(int64_t width, int step) { return static_cast<int>(round_up(width, step)); }

}  // namespace

const char* to_string(PointKernel kernel) {
  const char* const names[] = {"auto", "wgmma", "mma", "wmma", "fma", "cpu"};
  return names[static_cast<int>(kernel)];
}

bool has_mma(PointKernel kernel) {
  return kernel == PointKernel::kWgmma || kernel == PointKernel::kMma;
}

bool can_prune(PointKernel kernel) {
  return precision_of(kernel) == Precision::kFp16 &&
         gpu_info().shared_bytes_per_block >= cuda::kLeastSortSharedBytes;
}

Precision precision_of(PointKernel kernel) {
  const bool tensor_cores = has_mma(kernel) || kernel == PointKernel::kWmma;
  return tensor_cores ? Precision::kFp16 : Precision::kFp32;
}

std::vector<PointKernel> available_kernels(Device device) {
  if (device == Device::kCpu) return {PointKernel::kCpu};
  const GpuInfo& gpu = gpu_info();
  std::vector<PointKernel> kernels;
  if (gpu.code_has_wgmma) kernels.push_back(PointKernel::kWgmma);
  if (gpu.code_capability >= 80) kernels.push_back(PointKernel::kMma);
  if (gpu.code_capability >= 70) kernels.push_back(PointKernel::kWmma);
  if (gpu.usable) kernels.push_back(PointKernel::kFma);
  return kernels;
}

PointKernel choose_kernel(PointKernel request, Device device, Precision precision,
                          const std::vector<PointMlpWidths>& mlps) {
  require_usable(device);
  std::string names;
  for (const PointKernel kernel : available_kernels(device)) {
    const bool precise = precision == Precision::kFp16 || precision_of(kernel) == precision;
    const std::string misfit = first_misfit(kernel, mlps);
    if (kernel == request) {
      require(precise, "the ", to_string(kernel), " kernel is fp16; for fp32 use fma");
      require(misfit.empty(), "the ", to_string(kernel), " kernel cannot run point layers of ",
              misfit, " channels; use auto");
      return kernel;
    }
    if (request == PointKernel::kAuto && precise && misfit.empty()) return kernel;
    names += concat(" ", to_string(kernel));
  }
  fail("the ", to_string(request), " kernel is not available on this ",
       device == Device::kCpu ? "device" : "card and build", "; available:", names);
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
  if (kernel == PointKernel::kWgmma) order = PackOrder::kSwizzled, step = cuda::kWgmmaWidthStep;
  if (kernel == PointKernel::kMma) order = PackOrder::kLanes, step = cuda::kMmaWidthStep;
  const int layers_after = static_cast<int>(widths.size()) - 2 - layer;
  if (layers_after > 0)
    return {order, kNarrowWidth, layers_after > 1 ? kNarrowWidth : kWideWidth, 0};
  return {order, kWideWidth, padded(out, step), 0};
}

}  // namespace onecu
