// Named ranges for Nsight Systems and Nsight Compute.
#pragma once

#include "core/config.h"

#if ONECU_WITH_CUDA && defined(__has_include)
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define ONECU_WITH_NVTX
#endif
#endif

namespace onecu {

// Names its own lifetime. It costs nanoseconds with no profiler attached.
class TraceRange {
 public:
#ifdef ONECU_WITH_NVTX
  explicit TraceRange(const char* name) { nvtxRangePushA(name); }
  ~TraceRange() { nvtxRangePop(); }
#else
  explicit TraceRange(const char* /*name*/) {}
#endif
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
};

}  // namespace onecu
