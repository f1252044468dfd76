// What the rungs are measured against. cuBLAS is opened at run time, so no build needs it.
#pragma once

#include <dlfcn.h>
#include <library_types.h>

#include "matmul/product.cuh"
#include "reduce/sum.cuh"

// CUDA 13's CUB needs C++17.
#if __has_include(<cub/device/device_reduce.cuh>) && __cplusplus >= 201703L
#define ONECU_WITH_CUB 1
#include <cub/device/device_reduce.cuh>
#endif

namespace lessons {

struct Cublas {
  void* handle = nullptr;  // Null if there is no cuBLAS.
  int (*gemm)(void*, int, int, int, int, int, const void*, const void*, cudaDataType, int,
              const void*, cudaDataType, int, const void*, void*, cudaDataType, int, int,
              int) = nullptr;

  static const Cublas& get() {
    static const Cublas opened;
    return opened;
  }

 private:
  Cublas() {
    const std::string name = "libcublas.so." + std::to_string(CUDART_VERSION / 1000);
    void* library = dlopen(name.c_str(), RTLD_LAZY);
    if (library == nullptr) return;
    gemm = reinterpret_cast<decltype(gemm)>(dlsym(library, "cublasGemmEx"));
    const auto create = reinterpret_cast<int (*)(void**)>(dlsym(library, "cublasCreate_v2"));
    if (create(&handle) != 0) handle = nullptr;
  }
};

// cuBLAS is column-major, so it is asked for C' = B' A'.
template <class T>
void multiply_with_cublas(const Product<T>& p) {
  constexpr int kAsItIs = 0, kComputeInFp32 = 68, kDefaultAlgorithm = -1;
  constexpr cudaDataType kType = sizeof(T) == 2 ? CUDA_R_16F : CUDA_R_32F;
  const float one = 1, zero = 0;
  const int status =
      Cublas::get().gemm(Cublas::get().handle, kAsItIs, kAsItIs, p.c.columns, p.c.rows, p.a.columns,
                         &one, p.b.data, kType, p.b.pitch, p.a.data, kType, p.a.pitch, &zero,
                         p.c.data, CUDA_R_32F, p.c.pitch, kComputeInFp32, kDefaultAlgorithm);
  if (status != 0) throw std::runtime_error("cuBLAS: status " + std::to_string(status));
}

template <class T>
Rung cublas_rung() {
  Rung rung = make_rung("cuBLAS", multiply_with_cublas<T>);
  rung.why_skipped = [] { return Cublas::get().handle ? nullptr : "libcublas was not found"; };
  rung.is_baseline = true;
  return rung;
}

// cudaMemcpy of as many elements as the ladder's input has. Bytes count when read and when written.
inline Rung copy_rung(const Ladder& ladder) {
  const auto attempt = [](const Sizes& sizes, bool timed) {
    const OwnedMatrix<float> from(sizes.size() > 1 ? sizes[0] : 1, sizes.back());
    const OwnedMatrix<float> to(from.rows, from.columns);
    from.visit(FillWithNoise{0});
    const size_t bytes = sizeof(float) * from.rows * from.pitch;
    const auto copy = [&] {
      check(cudaMemcpyAsync(to.data, from.data, bytes, cudaMemcpyDeviceToDevice));
    };
    copy();
    return Outcome{to.first() != from.first(), 2.0 * bytes, timed ? seconds_per_launch(copy) : 0};
  };
  return {&ladder, "copy", attempt, []() -> const char* { return nullptr; }, true};
}

inline void sum_with_cub(const Sum& sum) {
#ifdef ONECU_WITH_CUB
  size_t bytes = Sum::kLeastPartials * sizeof(float);
  check(cub::DeviceReduce::Sum(sum.partials.data, bytes, sum.values.data, sum.total.data,
                               sum.values.columns));
#endif
}

inline Rung cub_rung() {
  Rung rung = make_rung("CUB", sum_with_cub);
#ifndef ONECU_WITH_CUB
  rung.why_skipped = [] { return "needs CUB's headers and C++17"; };
#endif
  return rung;
}

}  // namespace lessons
