#include "cli/info.h"

#include <cstdio>
#include <string>

#include "cli/default_device.h"
#include "core/config.h"
#include "core/thread_pool.h"
#include "core/version.h"
#include "ops/points/point_kernel.h"

namespace onecu {
namespace {

void run_info(const Arguments& /*arguments*/) {
  const int threads = thread_count();
  const GpuInfo& gpu = gpu_info();
  std::printf("version: %s\ndevice: %s\n", kVersion, to_string(default_device()));
  if (gpu.usable) {
    std::printf("gpu: %s\ncapability: %d\ncompiled for: %d%s\n", gpu.name.c_str(), gpu.capability,
                gpu.code_capability, gpu.code_has_wgmma ? "a" : "");
    std::printf("multiprocessors: %d\nmemory: %zu MiB\n", gpu.multiprocessors,
                gpu.memory_bytes >> 20);
  } else {
    std::printf("gpu: none (%s)\n", gpu.why_unusable.c_str());
  }
  std::string kernels;
  for (const PointKernel kernel : available_kernels(default_device())) {
    kernels += concat(' ', to_string(kernel));
  }
  std::printf("kernels:%s\nthreads: %d\n", kernels.c_str(), threads);
}

}  // namespace

Command info_command() {
  return {
      "info", "Show the device and the fused kernels it can run, fastest first.", "", {}, run_info};
}

}  // namespace onecu
