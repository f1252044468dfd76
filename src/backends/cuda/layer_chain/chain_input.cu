// In each of these kernels, a thread takes a piece of eight columns.
#include <algorithm>

#include "backends/cuda/layer_chain/chain_input.h"
#include "backends/cuda/layer_chain/halves.cuh"
#include "backends/cuda/tile/float_vector.cuh"
#include "backends/for_each.h"
#include "core/tensor.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kInputThreads = 256;
constexpr int kInputBlocksPerSm = 2;
constexpr int kCentreRows = 8;
constexpr int kRowsInFlight = 4;

class InputPiece {
 public:
  __device__ InputPiece(const InputPacking& packing, int column)
      : part_{}, clouds_(packing.clouds) {
#pragma unroll
    for (const InputColumns& part : packing.parts) {
      if (column >= part.first && column < part.first + part.width) part_ = part;
    }
    column_ = column - part_.first;
    left_ = part_.width - column_;
    is_whole_ =
        left_ >= 8 && part_.width % 4 == 0 &&
        (reinterpret_cast<uintptr_t>(part_.values) | reinterpret_cast<uintptr_t>(part_.centres)) %
                16 ==
            0;
  }

  // Each load waits for its index, so several rows are taken together.
  template <int kCount>
  __device__ __forceinline__ void load(const int (&rows)[kCount], float (&x)[kCount][8]) const {
    int sources[kCount];
    float factors[kCount];
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      const int own = left_ > 0 && part_.values == nullptr ? clouds_.owner(rows[r]) - column_ : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i) x[r][i] = i == own ? 1 : 0;
    }
    if (left_ <= 0 || part_.values == nullptr) return;
    const int weighted = part_.weights != nullptr ? part_.count : 1;
    // All lanes take the first term together, whatever their parts.
    for (int term = 0; term < weighted; ++term) {
#pragma unroll
      for (int r = 0; r < kCount; ++r) {
        const int64_t entry = static_cast<int64_t>(rows[r]) * weighted + term;
        sources[r] = part_.rows != nullptr ? part_.rows[entry] : rows[r];
        factors[r] = part_.weights != nullptr ? part_.weights[entry] : 1;
      }
      add(x, factors, part_.values, sources);
    }
    if (part_.centres == nullptr) return;
#pragma unroll
    for (int r = 0; r < kCount; ++r) sources[r] = rows[r] / part_.count, factors[r] = -1;
    add(x, factors, part_.centres, sources);
  }

 private:
  // A row of -1 reads as NaN.
  template <int kCount>
  __device__ __forceinline__ void add(float (&x)[kCount][8], const float (&factors)[kCount],
                                      const float* matrix, const int (&rows)[kCount]) const {
    const auto start_of = [&](int r) {
      return matrix + static_cast<int64_t>(::max(rows[r], 0)) * part_.width + column_;
    };
    float terms[kCount][8];
    if (is_whole_) {
#pragma unroll
      for (int r = 0; r < kCount; ++r) read_eight(start_of(r), terms[r]);
    } else {
#pragma unroll
      for (int i = 0; i < 8 * kCount; ++i)
        terms[i / 8][i % 8] = i % 8 < left_ ? start_of(i / 8)[i % 8] : 0;
    }
#pragma unroll
    for (int i = 0; i < 8 * kCount; ++i)
      x[i / 8][i % 8] += (rows[i / 8] < 0 ? NAN : factors[i / 8]) * terms[i / 8][i % 8];
  }

  InputColumns part_;
  const CloudRows& clouds_;
  int column_, left_;
  bool is_whole_;
};

// Every block finds the same centres, from the same rows.
__global__ void __launch_bounds__(kInputThreads, kInputBlocksPerSm)
    pack_input_kernel(const InputPacking packing) {
  __shared__ float samples[kCentreRows][8][32];
  const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
  const InputPiece piece(packing, column);
  ptx::wait_for_earlier_kernels();
  float centres[8] = {};
  if (threadIdx.y < kCentreRows) {
    const int64_t spread = int64_t{packing.rows} * threadIdx.y / kCentreRows + 5 * threadIdx.y;
    const int row[1] = {static_cast<int>(spread % packing.rows)};
    float x[1][8];
    piece.load(row, x);
#pragma unroll
    for (int i = 0; i < 8; ++i) samples[threadIdx.y][i][threadIdx.x] = x[0][i];
  }
  __syncthreads();
  if (column >= packing.x.stride) return;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    for (const auto& sample : samples) centres[i] += sample[i][threadIdx.x] / kCentreRows;
    if (blockIdx.x + threadIdx.y == 0) packing.maps[column + i] = {1, 0, -INFINITY, centres[i]};
  }
  const int lanes = blockDim.y, step = kRowsInFlight * lanes;
  for (int first = blockIdx.x * step + threadIdx.y; first < packing.rows;
       first += gridDim.x * step) {
    int rows[kRowsInFlight];
    float x[kRowsInFlight][8];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) rows[r] = min(first + r * lanes, packing.rows - 1);
    piece.load(rows, x);
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
#pragma unroll
      for (int i = 0; i < 8; ++i) x[r][i] -= centres[i];
      if (first + r * lanes < packing.rows)
        *reinterpret_cast<uint4*>(packing.x.at(rows[r], column)) = rounded_piece(x[r]);
    }
  }
}

void pack_input(const InputPacking& packing) {
  const int64_t pieces = packing.x.stride / 8, across = ceil_div(pieces, 32);
  const int64_t columns = ceil_div(pieces, across), lanes = kInputThreads / columns;
  const int64_t places =
      std::max<int64_t>(kInputBlocksPerSm * gpu_info().multiprocessors / across, 1);
  const dim3 blocks(std::min(ceil_div(packing.rows, kRowsInFlight * lanes), places), across);
  launch_pdl_in_graph("pack_input", pack_input_kernel, {blocks, dim3(columns, lanes), 0}, packing);
}

struct ClearCount {
  int32_t* counts;

  __device__ void operator()(int64_t source) const { counts[source] = 0; }
};

struct CountReader {
  const int32_t* rows;
  int32_t *counts, *ranks;

  __device__ void operator()(int64_t entry) const {
    if (rows[entry] >= 0) ranks[entry] = atomicAdd(counts + rows[entry], 1);
  }
};

struct ReserveList {
  Readers readers;

  __device__ void operator()(int64_t source) const {
    readers.starts[source] = atomicAdd(readers.counts + readers.sources, readers.counts[source]);
  }
};

struct ListReader {
  const int32_t *rows, *ranks;
  Readers readers;

  __device__ void operator()(int64_t entry) const {
    if (rows[entry] >= 0) readers.entries[readers.starts[rows[entry]] + ranks[entry]] = entry;
  }
};

void list_readers(const int32_t* rows, int entries, const Readers& readers) {
  const IndexTensor ranks({entries}, Device::kCuda);
  for_each(readers.sources + 1, ClearCount{readers.counts});
  for_each(entries, CountReader{rows, readers.counts, ranks.data()});
  for_each(readers.sources, ReserveList{readers});
  for_each(entries, ListReader{rows, ranks.data(), readers});
}

__device__ __forceinline__ void write_piece(const float (&x)[8], float* matrix, int64_t row,
                                            int column, int width) {
  float* own = matrix + row * width + column;
  if (width % 8 == 0) {
    *reinterpret_cast<float4*>(own) = {x[0], x[1], x[2], x[3]};
    *reinterpret_cast<float4*>(own + 4) = {x[4], x[5], x[6], x[7]};
    return;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (column + i < width) own[i] = x[i];
  }
}

struct UnpackPiece {
  Rows dx;
  const float* scale;
  int first, width;
  float* result;

  __device__ void operator()(int64_t row, int64_t piece) const {
    float x[8];
    widen_piece(*reinterpret_cast<const uint4*>(dx.at(row, first + 8 * piece)), x);
    const float unscale = 1 / *scale;
    for (float& value : x) value *= unscale;
    write_piece(x, result, row, 8 * piece, width);
  }
};

// Eight lanes take up to 64 columns of one source row, and kShares such teams share its readers.
// An interpolation has one team, and a gather a warp.
template <int kShares>
__global__ void __launch_bounds__(kInputThreads)
    sum_readers(const Rows dx, const float* scale, const InputColumns part, const Readers readers,
                float* result) {
  // Every fp16 value is a whole number of these units.
  constexpr float kUnitsInOne = 1 << 24;
  constexpr int kInFlight = kShares == 1 ? 4 : 8;
  ptx::wait_for_earlier_kernels();
  const int slabs = (part.width + kSlab - 1) / kSlab, share = threadIdx.x / 8;
  const int task = blockIdx.x * blockDim.y + threadIdx.y, turn = task / slabs;
  if (turn >= readers.sources) return;
  // Balls keep their lowest indices, so each cloud's first rows have the most readers, and go
  // first.
  const int each = readers.sources / readers.clouds;
  const int source =
      turn < each * readers.clouds ? turn % readers.clouds * each + turn / readers.clouds : turn;
  const int column = task % slabs * kSlab + threadIdx.x % 8 * 8;
  const int count = column < part.width ? readers.counts[source] : 0;
  const int32_t* list = readers.entries + readers.starts[source];
  const float unscale = 1 / kUnitsInOne / *scale;
  long long sums[8] = {};
  float nan_unless_finite = 0;
  for (int first = share; first < count; first += kShares * kInFlight) {
    int entries[kInFlight];
    float weights[kInFlight];
    uint4 pieces[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) entries[i] = list[min(first + kShares * i, count - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      weights[i] = kShares == 1 ? part.weights[entries[i]] : 1;
      const int row = kShares == 1 ? entries[i] / part.count : entries[i];
      pieces[i] = *reinterpret_cast<const uint4*>(dx.at(row, part.first + column));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + kShares * i >= count) break;
      float x[8];
      widen_piece(pieces[i], x);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float units = x[j] * (weights[i] * kUnitsInOne);
        sums[j] += __float2ll_rn(units);
        nan_unless_finite = fmaf(units, 0, nan_unless_finite);
      }
    }
  }
#pragma unroll
  for (int other = 8; other < 8 * kShares; other *= 2) {
    nan_unless_finite += __shfl_xor_sync(~0U, nan_unless_finite, other);
#pragma unroll
    for (long long& sum : sums) sum += __shfl_xor_sync(~0U, sum, other);
  }
  float x[8];
#pragma unroll
  for (int j = 0; j < 8; ++j) x[j] = static_cast<float>(sums[j]) * unscale + nan_unless_finite;
  if (share == 0 && column < part.width) write_piece(x, result, source, column, part.width);
}

void unpack_gradient(const Rows& dx, const float* scale, const InputColumns& part, int rows,
                     const Readers& readers, float* result) {
  if (part.rows == nullptr) {
    return for_each_cell(Device::kCuda, rows, ceil_div(part.width, 8),
                         UnpackPiece{dx, scale, part.first, part.width, result});
  }
  // An interpolation's rows have about as many readers each, and a ball's rows do not.
  const bool interpolates = part.weights != nullptr;
  const dim3 threads = interpolates ? dim3(8, 16) : dim3(32, 4);
  const dim3 blocks(ceil_div(readers.sources * ceil_div(part.width, kSlab), threads.y));
  launch_pdl_in_graph("sum_readers", interpolates ? sum_readers<1> : sum_readers<4>,
                      {blocks, threads, 0}, dx, scale, part, readers, result);
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
