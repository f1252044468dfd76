// The Hopper instructions that the wgmma rung uses, a wrapper for each. They live beside it so that
// it builds alone.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "product.cuh"

namespace lessons {
namespace hopper {

// Tells the Tensor Memory Accelerator (TMA) how to cut boxes of `rows` x 64 from a matrix. It fills
// what hangs over an edge with zeros, and swizzles the rows so that wgmma reads them without bank
// conflicts.
inline CUtensorMap boxes_of(const Matrix<half>& matrix, unsigned rows) {
  // The driver's own function, found at run time so that nothing more has to be linked.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeTiled"));
  const cuuint64_t sizes[] = {cuuint64_t(matrix.columns), cuuint64_t(matrix.rows)};
  const cuuint64_t pitch = matrix.pitch * sizeof(half);
  const cuuint32_t box[] = {64, rows}, steps[] = {1, 1};
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix.data, sizes, &pitch, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) {
    throw std::runtime_error("CUDA: cannot encode a TMA tensor map");
  }
  return map;
}

// A map is read where the launch put it. Cards before sm_70 lack the word for that.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define ONECU_GRID_CONSTANT __grid_constant__
#else
#define ONECU_GRID_CONSTANT
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ inline uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

// A phase ends when all its arrivals, and all the bytes that it expects, have come.
struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(this)), "r"(arrivals));
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address(this)),
                 "r"(bytes)
                 : "memory");
  }
  // At the same barrier of any block of the cluster.
  __device__ void arrive_in(int block) {
    asm volatile(
        "{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(address(this)),
        "r"(block)
        : "memory");
  }
  // For the end of phase `phase`, counted from 0. Phase -1 has always ended.
  __device__ void wait(int phase) {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
        "@!done bra again;}" ::"r"(address(this)),
        "r"(phase & 1)
        : "memory");
  }
};

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline void copy_box(void* to, const CUtensorMap& map, int row, int column,
                                Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(address(&done))
      : "memory");
}

// One read of L2 fills the same place, and tells the same barrier, in both blocks of a pair.
__device__ inline void copy_box_to_pair(void* to, const CUtensorMap& map, int row, int column,
                                        Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(address(&done)), "h"(uint16_t{3})
      : "memory");
}

// An operand inside boxes of 64 x 64: eight rows take 1,024 bytes, and a box 8,192.
__device__ inline uint64_t descriptor(const half* corner) {
  constexpr uint64_t kSwizzle128 = 1ULL << 62, kEightRows = 1024ULL / 16 << 32;
  constexpr uint64_t kNextBox = 8192ULL / 16 << 16;
  return kSwizzle128 | kEightRows | kNextBox | address(corner) % (1 << 18) / 16;
}

#define ONECU_SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ONECU_SUMS16(i) ONECU_SUMS4(i), ONECU_SUMS4(i + 4), ONECU_SUMS4(i + 8), ONECU_SUMS4(i + 12)
#define ONECU_SUMS64(i) \
  ONECU_SUMS16(i), ONECU_SUMS16(i + 16), ONECU_SUMS16(i + 32), ONECU_SUMS16(i + 48)

// Starts D[64, 256] += A[64, 16] B[16, 256], or without `add`, D = A B. Lane 4g + t of warp w holds
// columns 8j + 2t and the next: of row 16w + g from d[4j], and of row 16w + g + 8 from d[4j + 2].
__device__ __forceinline__ void wgmma(float (&d)[128], const half* a, const half* b, bool add) {
  asm volatile(
      "{.reg .pred add; setp.ne.b32 add, %130, 0;"
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,"
      "%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
      "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,"
      "%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,"
      "%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,"
      "%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,"
      "%124,%125,%126,%127"
      "}, %128, %129, add, 1, 1, 0, 1;}"
      : ONECU_SUMS64(0), ONECU_SUMS64(64)
      : "l"(descriptor(a)), "l"(descriptor(b)), "r"(int{add}));
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
__device__ inline void wait_for_all_but_last_products() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
// Naming `d` keeps the compiler from reading it earlier.
__device__ __forceinline__ void wait_for_products(float (&d)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ONECU_SUMS64(0), ONECU_SUMS64(64)::"memory");
}

#undef ONECU_SUMS4
#undef ONECU_SUMS16
#undef ONECU_SUMS64
#endif

}  // namespace hopper
}  // namespace lessons
