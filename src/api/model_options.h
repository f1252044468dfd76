// What the public ModelOptions mean to the library.
#pragma once

#include "onecu/onecu.h"
#include "runtime/predictor.h"

namespace onecu {

// Makes a card current for the calling thread while it lasts. A model's weights lie on one card,
// and the caller's framework may have moved the thread to another. It throws if a card other than
// the first is asked for and is not there.
class GpuScope {
 public:
  explicit GpuScope(bool wanted, int gpu = 0);
  ~GpuScope();
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;

 private:
  int previous_ = -1;  // -1 if nothing was changed.
};

// Throws if the GPU is asked for and cannot be used.
Device choose_device(ModelOptions::Device request);

inline Precision least_precision(bool fp32) { return fp32 ? Precision::kFp32 : Precision::kFp16; }

}  // namespace onecu
