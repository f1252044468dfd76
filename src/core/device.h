// Where tensors live and ops run, and what this build can do on this machine's GPU.
#pragma once

#include <cstddef>
#include <string>

namespace onecu {

enum class Device { kCpu, kCuda };

inline const char* to_string(Device device) { return device == Device::kCuda ? "cuda" : "cpu"; }

struct GpuInfo {
  bool usable = false;
  std::string why_unusable;  // Such as "no CUDA device was found".
  std::string name;
  int capability = 0;  // The card's, as 10 * major + minor.
  int multiprocessors = 0;
  size_t memory_bytes = 0;
  size_t shared_bytes_per_block = 0;  // With opt-in.
  int registers_per_block = 0;
  int threads_per_block = 0;

  // The device code that the driver picked from this binary, which may be older than the card.
  int code_capability = 0;
  bool code_has_wgmma = false;
};

// Describes the current CUDA device. The first call creates the context; it never throws.
const GpuInfo& gpu_info();

// Throws, with the reason, unless `device` can be used.
void require_usable(Device device);

}  // namespace onecu
