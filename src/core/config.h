// Build-wide switches.
#pragma once

#ifndef ONECU_WITH_CUDA
#ifdef __CUDACC__
#define ONECU_WITH_CUDA 1
#else
#define ONECU_WITH_CUDA 0
#endif
#endif

// Marks scalar maths that is written once for both back ends.
#ifdef __CUDACC__
#define ONECU_HOST_DEVICE __host__ __device__
#else
#define ONECU_HOST_DEVICE
#endif
