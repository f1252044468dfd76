// How the rows of a chain's sources become the first layer's operands.
#pragma once

#include "backends/cuda/mlp_chain/rows.cuh"
#include "backends/cuda/ptx/prefetch.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {

__device__ __forceinline__ uint32_t rounded_pair(float low, float high) {
  uint32_t pair;
  const __half2 halves = __floats2half2_rn(low, high);
  memcpy(&pair, &halves, sizeof pair);
  return pair;
}

__device__ __forceinline__ int addend_row(const ChainAddend& addend, int row, int term) {
  return addend.index != nullptr ? __ldg(addend.index + int64_t{row} * addend.count + term) : row;
}

// Starts to fetch what the loader of a later tile will read first.
__device__ __forceinline__ void prefetch_rows(const ChainArgs& args, const ThreadRows& later) {
  const unsigned row = lane_pair() % 2 == 0 ? later.rows[0] : later.rows[1],
                 bytes = args.first_read_bytes;
  ptx::prefetch_to_l1(args.first_read +
                      (uint64_t{row} * bytes + (lane_pair() < 2 ? 0 : bytes - 1)));
}

class ChainLoader {
 public:
  __device__ ChainLoader(const ChainArgs& args, RowState& rows) : args_(args), rows_(rows) {}

  __device__ __forceinline__ void load() const {
    const ThreadRows& own = rows_.own;
    const OperandStash stash = rows_.stash;
    unsigned gathered[2] = {};
    if (args_.index != nullptr) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int index = __ldg(args_.index + own.rows[i]);
        gathered[i] = max(index, 0);
        if (index < 0) rows_.spoiled |= 1U << i;
      }
    }
    if (args_.addend.rows != nullptr) prefetch_addend();
    if (args_.group_biases != nullptr) prefetch_group_biases();
      // The sources may not fill the last k-tile.
#pragma unroll
    for (int step = -4; step < 0; ++step) stash[4 * args_.stages[0].k_tiles + step] = {};
    int step = 0;
#pragma unroll 1
    for (int number = 0; number < args_.source_count; ++number) {
      const ChainSource& source = args_.sources[number];
      const unsigned rows[2] = {
          source.is_gathered ? gathered[0] : static_cast<unsigned>(own.rows[0]),
          source.is_gathered ? gathered[1] : static_cast<unsigned>(own.rows[1])};
      const OperandStash to{&stash[step]};
      if (source.encoding == ChainEncoding::kSplit) {
        step += load_split(source, rows, to);
      } else if (source.halves != nullptr) {
        step += load_pieces<4>(source, to, [&](int i, int piece) {
          return __ldcs(reinterpret_cast<const uint4*>(source.halves) +
                        int64_t{rows[i]} * ((source.width + 7) / 8) + piece);
        });
      } else if (source.width % 8 == 0 && reinterpret_cast<uintptr_t>(source.floats) % 16 == 0) {
        step += load_pieces<2>(source, to, [&](int i, int piece) {
          const auto* from =
              reinterpret_cast<const float4*>(source.floats + int64_t{rows[i]} * source.width) +
              2 * piece;
          const float4 a = __ldg(from), b = __ldg(from + 1);
          return make_uint4(rounded_pair(a.x, a.y), rounded_pair(a.z, a.w), rounded_pair(b.x, b.y),
                            rounded_pair(b.z, b.w));
        });
      } else {
        step += load_pieces<1>(source, to, [&](int i, int piece) {
          const auto at = [&](int j) {
            return 8 * piece + j < source.width
                       ? __ldg(source.floats + int64_t{rows[i]} * source.width + 8 * piece + j)
                       : 0.0F;
          };
          return make_uint4(rounded_pair(at(0), at(1)), rounded_pair(at(2), at(3)),
                            rounded_pair(at(4), at(5)), rounded_pair(at(6), at(7)));
        });
      }
    }
  }

 private:
  __device__ __forceinline__ void prefetch_addend() const {
    const ChainAddend& addend = args_.addend;
#pragma unroll 1
    for (int term = 0; term < addend.count; ++term) {
      const int row =
          addend_row(addend, lane_pair() % 2 == 0 ? rows_.own.rows[0] : rows_.own.rows[1], term);
      ptx::prefetch_to_l1(addend.rows + int64_t{max(row, 0)} * addend.pieces +
                          min(lane_pair() / 2 * 8, addend.pieces - 1));
    }
  }

  __device__ __forceinline__ void prefetch_group_biases() const {
    const int column = min(static_cast<int>(threadIdx.x % 32 * 32), args_.group_bias_width - 1);
    ptx::prefetch_to_l1(args_.group_biases + int64_t{rows_.own.group} * args_.group_bias_width +
                        column);
  }

  // These two return the number of k-steps that they fill.
  __device__ __forceinline__ int load_split(const ChainSource& source, const unsigned (&rows)[2],
                                            OperandStash to) const {
    const int width = source.width;
    const bool has_centres = source.centres != nullptr;
    const auto own_column_of = [&](const float* matrix, unsigned row) {
      return ptx::opaque(matrix + (uint64_t{row} * static_cast<unsigned>(width) +
                                   static_cast<unsigned>(lane_pair())));
    };
    const float *upper = own_column_of(source.floats, rows[0]),
                *lower = own_column_of(source.floats, rows[1]);
    const float *scales = own_column_of(source.scales, 0),
                *centres = own_column_of(source.centres, rows_.own.group);
    // Fills `count` k-steps, of four channels each, with their loads in flight together.
    const auto load_steps = [&](int count, int channels_left) {
      float x[3][2];
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const bool is_real = 4 * i + lane_pair() < channels_left;
        const float scale = is_real ? __ldg(scales + 4 * i) : 0,
                    centre = is_real && has_centres ? __ldg(centres + 4 * i) : 0;
        x[i][0] = ((is_real ? __ldg(upper + 4 * i) : 0) - centre) * scale;
        x[i][1] = ((is_real ? __ldg(lower + 4 * i) : 0) - centre) * scale;
      }
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const float2 high = __half22float2(__floats2half2_rn(x[i][0], x[i][1]));
        const uint32_t pairs[2] = {rounded_pair(high.x, x[i][0] - high.x),
                                   rounded_pair(high.y, x[i][1] - high.y)};
        if (i == 0 || 4 * i < channels_left)
          to[i] = make_uint4(pairs[0], pairs[1], pairs[0], pairs[1]);
      }
    };
    if (width <= 4) {
      load_steps(1, width);
    } else if (width <= 12) {
      load_steps(3, width);
    } else {
#pragma unroll 1
      for (int left = width; left > 0; left -= 12) {
        load_steps(3, left);
        upper += 12, lower += 12, scales += 12, centres += 12, to.first = &to[3];
      }
    }
    return (width + 3) / 4;
  }

  // read(i, piece) gives eight channels of the thread's row i. kInFlight such pairs load at once.
  template <int kInFlight, class Read>
  __device__ __forceinline__ static int load_pieces(const ChainSource& source, OperandStash to,
                                                    const Read& read) {
    const int blocks = (source.width + 31) / 32;
#pragma unroll 1
    for (int first = 0; first < blocks; first += kInFlight) {
      uint4 upper[kInFlight] = {}, lower[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int piece = 4 * (first + i) + lane_pair();
        if (8 * piece < source.width) upper[i] = read(0, piece), lower[i] = read(1, piece);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= blocks) break;
        to[2 * (first + i)] = make_uint4(upper[i].x, lower[i].x, upper[i].y, lower[i].y);
        to[2 * (first + i) + 1] = make_uint4(upper[i].z, lower[i].z, upper[i].w, lower[i].w);
      }
    }
    return 2 * blocks;
  }

  const ChainArgs& args_;
  RowState& rows_;
};

}  // namespace cuda
}  // namespace onecu
#endif
