// The flags that infer, bench and dump share: where a model runs, and how.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/command.h"
#include "runtime/network.h"

namespace onecu {

std::vector<Flag> with_run_flags(std::vector<Flag> flags);

class RunOptions {
 public:
  explicit RunOptions(const Arguments& arguments);

  Device device() const { return device_; }
  bool fused() const { return fused_; }
  const char* path() const { return fused_ ? "fused" : "layers"; }
  const KernelOptions& kernel_options() const { return kernel_options_; }
  Target target() const { return Target::of(device_, kernel_options_); }
  // None for the layers path.
  Rules inference_rules() const;

  // Says so if the CPU was not asked for, but is all there is.
  void note_fallback() const;

 private:
  bool device_given_;
  Device device_;
  bool fused_;
  KernelOptions kernel_options_;
};

}  // namespace onecu
