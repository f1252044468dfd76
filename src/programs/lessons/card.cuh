// The card's peaks, and what the code that it runs was built for.
#pragma once

#include "matrix.cuh"

namespace lessons {

inline int card_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, 0));
  return value;
}

inline int multiprocessors() { return card_attribute(cudaDevAttrMultiProcessorCount); }

inline int capability() {
  return 10 * card_attribute(cudaDevAttrComputeCapabilityMajor) +
         card_attribute(cudaDevAttrComputeCapabilityMinor);
}

// Peaks are for each second, at the top clock.
inline double peak_flops(int multiply_adds_per_sm) {
  return 2e3 * multiply_adds_per_sm * multiprocessors() * card_attribute(cudaDevAttrClockRate);
}

inline double peak_fp32_flops() {
  const int card = capability();
  return peak_flops(card == 60 || (card >= 70 && card <= 80) ? 64 : 128);
}

// 0 where the capability does not settle it.
inline double peak_fp16_flops() {
  const int card = capability();
  return peak_flops(card == 70 ? 512 : card == 80 ? 1024 : card == 90 ? 2048 : 0);
}

inline double peak_bytes() {
  return 2e3 * card_attribute(cudaDevAttrMemoryClockRate) *
         card_attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
}

enum class Needs { kAnyCard, kTensorCores, kHopper };

__global__ void report_device_code(Needs* met) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  *met = Needs::kHopper;
#elif __CUDA_ARCH__ >= 700
  *met = Needs::kTensorCores;
#else
  *met = Needs::kAnyCard;
#endif
}

// Null if the card and the build meet `needs`.
inline const char* why_unmet(Needs needs) {
  const OwnedMatrix<Needs> met(1, 1);
  report_device_code<<<1, 1>>>(met.data);
  check(cudaGetLastError());
  if (met.first() >= needs) return nullptr;
  return needs == Needs::kHopper
             ? "needs a Hopper card, and nvcc -gencode arch=compute_90a,code=sm_90a"
             : "needs tensor cores, and nvcc -arch=sm_70 or later";
}

}  // namespace lessons
