#pragma once

namespace onecu {
namespace cuda {

// Stands in for code that needs a newer architecture. The host never launches such a kernel, and
// the compiler drops everything that would follow.
[[noreturn]] __device__ __forceinline__ void trap_on_this_architecture() {
  __trap();
  __builtin_unreachable();
}

}  // namespace cuda
}  // namespace onecu
