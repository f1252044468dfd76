// The newest compute capability whose kernels this build holds. `merge.sh --arch sm_70` sets it to
// 70, and then leaves out every kernel that is named only under `#if ONECU_NEWEST_ARCH >= 80`.
// A newer card runs such a build with the older card's kernels.
#pragma once

#include "core/cuda_check.h"

#ifndef ONECU_NEWEST_ARCH
#define ONECU_NEWEST_ARCH 999  // No limit.
#endif

// Runs a statement that launches a kernel for Ampere or later.
#if ONECU_NEWEST_ARCH >= 80
#define ONECU_SM80_ONLY(...) ONECU_CUDA_ONLY(__VA_ARGS__)
#else
#define ONECU_SM80_ONLY(...) ::onecu::fail("this build has no kernels for sm_80")
#endif
