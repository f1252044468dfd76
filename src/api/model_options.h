// What the public ModelOptions mean to the library.
#pragma once

#include "onecu/onecu.h"
#include "runtime/predictor.h"

namespace onecu {

// Makes GPU 0 current for the calling thread while it lasts. The memory pools serve one card, and
// the caller's framework may have moved the thread to another.
class FirstGpuScope {
 public:
  explicit FirstGpuScope(bool wanted);
  ~FirstGpuScope();
  FirstGpuScope(const FirstGpuScope&) = delete;
  FirstGpuScope& operator=(const FirstGpuScope&) = delete;

 private:
  int previous_ = 0;
};

// Throws if the GPU is asked for and cannot be used.
Device choose_device(ModelOptions::Device request);

inline Precision least_precision(bool fp32) { return fp32 ? Precision::kFp32 : Precision::kFp16; }

}  // namespace onecu
