#include "cli/run_options.h"

#include "cli/default_device.h"
#include "graph/rules/inference_rules.h"

namespace onecu {
namespace {

Device requested_device(const Arguments& arguments) {
  if (!arguments.has("--device")) return default_device();
  return arguments.text("--device") == "cuda" ? Device::kCuda : Device::kCpu;
}

}  // namespace

std::vector<Flag> with_run_flags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"--device", "cpu|cuda", "default: the GPU if it is usable"},
       {"--path", "fused|layers", "fused kernels (default), or layer by layer"},
       {"--precision", "fp16|fp32", "default: fp16 where tensor cores run, else fp32"},
       {"--kernel", "auto|wgmma|mma|wmma|fma", "force a fused GPU kernel; see onecu info"},
       {"--dense", "", "turn off pruning, and compute every product; the result is the same"}});
  return flags;
}

RunOptions::RunOptions(const Arguments& arguments)
    : device_given_(arguments.has("--device")),
      device_(requested_device(arguments)),
      fused_(arguments.text_or("--path", "fused") == "fused") {
  require_usable(device_);
  if (arguments.text_or("--precision", "fp16") == "fp32")
    kernel_options_.precision = Precision::kFp32;
  const std::string name = arguments.text_or("--kernel", "auto");
  for (const PointKernel kernel :
       {PointKernel::kWgmma, PointKernel::kMma, PointKernel::kWmma, PointKernel::kFma}) {
    if (name == to_string(kernel)) kernel_options_.kernel = kernel;
  }
  if (arguments.has("--dense")) kernel_options_.pruning = Pruning::kNever;
  require(fused_ || name == "auto", "--kernel ", name, " does not go with --path layers");
}

Rules RunOptions::inference_rules() const { return fused_ ? point_inference_rules() : Rules(); }

void RunOptions::note_fallback() const {
  if (!device_given_) note_if_no_gpu();
}

}  // namespace onecu
