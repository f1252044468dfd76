// A warp owns a whole ball, and takes it through the three layers in slices of 16 rows. It keeps
// the running maxima in registers, so it reduces them across its lanes only once for each ball, and
// stores them without atomics. Its gathers run a slice ahead, and their indices two.
//
// The widths are constants, so the activations never leave the registers, and all the weights stay
// in shared memory. Those are packed as for mlp_chain_wgmma. A block takes consecutive balls, whose
// rows mostly lie in its L1 cache already.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/mlp_chain/ball_chain.h"
#include "backends/cuda/mlp_chain/epilogues.cuh"
#include "backends/cuda/ptx/mbarrier.cuh"
#include "backends/cuda/ptx/wgmma_narrow.cuh"

namespace onecu {
namespace cuda {
namespace ball_chain {

constexpr int kLayers = 3;
constexpr int kMaxFeatureSteps = kChainTileK / 16 - 1;  // The offsets take the other k-step.
constexpr int kSlotOutputs = 64;  // The weights come in slots of one k-tile of so many outputs.
constexpr int kWeightRowBytes = 2 * kChainTileK, kSlotBytes = kSlotOutputs * kWeightRowBytes;

// A gathered source with ChainEncoding::kSplit. Each four of its channels fill a k-step.
struct SplitSource {
  const float *values, *scales;
  int width, first_step;
};

struct BallArgs {
  SplitSource xyz, features;  // The second may have no channels.
  const float* centres;
  const int32_t* index;
  const EightHalves* addend;
  int addend_pieces;
  const EightHalves* weights[kLayers];
  const float* biases[kLayers];
  int balls, ball_size, balls_in_block, width;
  float* maxima;
};

template <int kFirstWidth, int kSecondWidth, int kLastWidth, int kWarpgroupCount, int kChunkWidth,
          bool kBiasesInRegisters>
struct Layers {
  static constexpr int kFirst = kFirstWidth, kSecond = kSecondWidth, kLast = kLastWidth;
  static constexpr int kWarpgroups = kWarpgroupCount;
  static constexpr int kChunk = kChunkWidth;  // The outputs of one product of the last layer.
  static constexpr bool kKeepsBiases = kBiasesInRegisters;

  __host__ __device__ static constexpr int width(int layer) {
    return layer == 0 ? kFirst : (layer == 1 ? kSecond : kLast);
  }
  __host__ __device__ static constexpr int chunks(int layer) {
    return (width(layer) - 1) / kSlotOutputs + 1;
  }
  __host__ __device__ static constexpr int k_tiles(int layer) {
    return layer == 0 ? 1 : chunks(layer - 1);
  }
  // In shared memory a layer's slots go by k-tile, so that one product can span several.
  __host__ __device__ static constexpr int slots_before(int layer) {
    return (layer > 0 ? chunks(0) : 0) + (layer > 1 ? chunks(1) * k_tiles(1) : 0) +
           (layer > 2 ? chunks(2) * k_tiles(2) : 0);
  }
  __host__ __device__ static constexpr int bytes_before(int layer, int step, int output) {
    return (slots_before(layer) + step / 4 * chunks(layer)) * kSlotBytes +
           output * kWeightRowBytes + step % 4 * 32;
  }

  struct Shared {
    char weights[slots_before(kLayers)][kSlotBytes];
    float first_bias[kFirst], second_bias[kSecond], last_bias[kLast];
    uint64_t barrier;
  };
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Fetches a thread's two rows of each slice of its warp's balls, in order. Past the last ball, it
// repeats that.
template <int kFeatureSteps, int kAddendBlocks>
class SliceLoader {
 public:
  static constexpr int kSteps = 1 + kFeatureSteps;

  __device__ __forceinline__ SliceLoader(const BallArgs& args, int first_ball, int ball_stride)
      : args_(args),
        ball_stride_(ball_stride),
        // The fourth lane repeats z, which meets weights of zero.
        xyz_(ptx::materialize(args.xyz.values + min(lane_pair(), 2))),
        centres_(ptx::materialize(args.centres + min(lane_pair(), 2))),
        features_(ptx::materialize(args.features.values + lane_pair())),
        addend_(ptx::materialize(reinterpret_cast<const uint4*>(args.addend) + lane_pair())),
        ball_(min(first_ball, args.balls - 1)),
        first_row_(0) {
    scales_[0] = __ldg(args.xyz.scales + min(lane_pair(), 2));
#pragma unroll
    for (int step = 1; step < kSteps; ++step)
      scales_[step] = feature_at(args.features.scales + lane_pair(), step);
    fetch_indices();
    fetch_next();
  }

  __device__ __forceinline__ void fetch_next() {
    centre_ = __ldg(row_of(centres_, ball_, 3));
    lacks_a_row_ = (indices_[0] | indices_[1]) < 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = max(indices_[i], 0);
      values_[0][i] = __ldg(row_of(xyz_, row, 3));
      const float* features = row_of(features_, row, args_.features.width);
#pragma unroll
      for (int step = 1; step < kSteps; ++step) values_[step][i] = feature_at(features, step);
      const uint4* pieces = row_of(addend_, row, 4 * kAddendBlocks);
#pragma unroll
      for (int block = 0; block < kAddendBlocks; ++block)
        pieces_[2 * block + i] = __ldg(pieces + 4 * block);
    }
    first_row_ += 16;
    if (first_row_ >= args_.ball_size)
      first_row_ = 0, ball_ = min(ball_ + ball_stride_, args_.balls - 1);
    fetch_indices();
  }

  __device__ __forceinline__ bool lacks_a_row() const { return lacks_a_row_; }

  __device__ __forceinline__ void split_into(uint32_t (&operands)[4 * kSteps]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float centre = step == 0 ? centre_ : 0;
      const float upper = (values_[step][0] - centre) * scales_[step],
                  lower = (values_[step][1] - centre) * scales_[step];
      const float2 high = __half22float2(__floats2half2_rn(upper, lower));
      uint32_t* to = operands + 4 * step;
      to[0] = to[2] = rounded_pair(high.x, upper - high.x);
      to[1] = to[3] = rounded_pair(high.y, lower - high.y);
    }
  }

  template <int kWidth>
  __device__ __forceinline__ void add_addend_to(ChunkAccumulators<kWidth>& d) const {
#pragma unroll
    for (int i = 0; i < 2 * kAddendBlocks; ++i) {
      const EightHalves values{{pieces_[i].x, pieces_[i].y, pieces_[i].z, pieces_[i].w}};
#pragma unroll
      for (int j = 0; j < 8; ++j) d.at(i / 2, i % 2, j) += values[j];
    }
  }

 private:
  // In this form it takes one instruction.
  template <class T>
  __device__ __forceinline__ static const T* row_of(const T* matrix, unsigned row, unsigned width) {
    const unsigned bytes = width * sizeof(T);
    return ptx::opaque(
        reinterpret_cast<const T*>(reinterpret_cast<const char*>(matrix) + uint64_t{row} * bytes));
  }

  // `own` is this lane's first channel in a row.
  __device__ __forceinline__ float feature_at(const float* own, int step) const {
    const int first = 4 * (step - 1);
    return first + lane_pair() < args_.features.width ? __ldg(own + first) : 0;
  }

  __device__ __forceinline__ void fetch_indices() {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = min(first_row_ + lane_row() + 8 * i, args_.ball_size - 1);
      indices_[i] = __ldg(row_of(args_.index, ball_ * args_.ball_size + row, 1));
    }
  }

  const BallArgs& args_;
  const int ball_stride_;
  const float *const xyz_, *const centres_, *const features_;
  const uint4* const addend_;
  int ball_, first_row_, indices_[2];  // Of the slice after the one that is being fetched.
  bool lacks_a_row_;
  float scales_[kSteps], values_[kSteps][2], centre_;
  uint4 pieces_[kAddendBlocks > 0 ? 2 * kAddendBlocks : 1];
};

// A hidden layer's bias and ReLU. Reading the bias from shared memory for each slice would take as
// much of its bandwidth as a narrow layer's weights do.
template <int kWidth, bool kKeepsBias>
class HiddenEpilogue {
 public:
  __device__ __forceinline__ explicit HiddenEpilogue(const float* bias)
      : bias_(reinterpret_cast<const float4*>(bias) + 2 * lane_pair()) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) kept_[i] = load(i);
  }

  __device__ __forceinline__ void finish(ChunkAccumulators<kWidth>& d,
                                         uint32_t (&operands)[kWidth / 4]) const {
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      const float4 bias = i < kKept ? kept_[i % kKept] : load(i);
      const float* x = d.values + 8 * i;
      operands[4 * i] = ptx::relu_to_halves(x[0] + bias.x, x[1] + bias.y);
      operands[4 * i + 1] = ptx::relu_to_halves(x[2] + bias.x, x[3] + bias.y);
      operands[4 * i + 2] = ptx::relu_to_halves(x[4] + bias.z, x[5] + bias.w);
      operands[4 * i + 3] = ptx::relu_to_halves(x[6] + bias.z, x[7] + bias.w);
    }
  }

 private:
  static constexpr int kKept = kKeepsBias ? kWidth / 16 : 1;

  __device__ __forceinline__ float4 load(int i) const { return bias_[i / 2 * 8 + i % 2]; }

  const float4* bias_;
  float4 kept_[kKept];
};

// weights_of(step) describes the weights of a k-step. A hidden layer's input takes a whole k-tile
// at least; see ChainEncoding::kRepeated.
template <bool kIsHidden, int kOutputs, int kRegisters, class WeightsOf>
__device__ __forceinline__ void start_products(ChunkAccumulators<kOutputs>& d,
                                               uint32_t (&operands)[kRegisters],
                                               const WeightsOf& weights_of) {
  constexpr int kSteps = kIsHidden && kRegisters < 16 ? 4 : kRegisters / 4;
  ptx::pin_registers(operands);
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    ptx::wgmma(d.values, operands + 4 * step % kRegisters, weights_of(step), step > 0);
  ptx::wgmma_commit();
}

// Waits for the products. An operand that is not finite leaves none of its row's products finite,
// and then `zero_or_nan` becomes NaN.
template <int kOutputs>
__device__ __forceinline__ void await_products(ChunkAccumulators<kOutputs>& d, float& zero_or_nan) {
  ptx::wgmma_wait(d.values);
  zero_or_nan = fmaf(d.at(0, 0, 0), 0, fmaf(d.at(0, 1, 0), 0, zero_or_nan));
}

// The whole block calls this. No kernel that is still running writes a model's weights.
template <class L>
__device__ __forceinline__ void start_loading_weights(const BallArgs& args,
                                                      typename L::Shared& shared) {
  const uint32_t barrier = ptx::shared_address(&shared.barrier);
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(barrier, L::slots_before(kLayers));
    ptx::fence_proxy_async();
#pragma unroll
    for (int layer = 0; layer < kLayers; ++layer) {
      const int k_tiles = L::k_tiles(layer), chunks = L::chunks(layer);
#pragma unroll
      for (int i = 0; i < chunks * k_tiles; ++i) {
        const int slot = L::slots_before(layer) + i % k_tiles * chunks + i / k_tiles;
        ptx::bulk_copy(ptx::shared_address(shared.weights[slot]),
                       args.weights[layer] + i * (kSlotBytes / sizeof(EightHalves)), kSlotBytes,
                       barrier);
      }
    }
  }
  static_assert(L::kLast <= 128 * L::kWarpgroups, "a thread copies one bias of each layer");
  if (threadIdx.x < L::kFirst) shared.first_bias[threadIdx.x] = args.biases[0][threadIdx.x];
  if (threadIdx.x < L::kSecond) shared.second_bias[threadIdx.x] = args.biases[1][threadIdx.x];
  if (threadIdx.x < L::kLast) shared.last_bias[threadIdx.x] = args.biases[2][threadIdx.x];
  __syncthreads();
}
#endif

template <class L, int kFeatureSteps, bool kHasAddend>
__global__ void __launch_bounds__(128 * L::kWarpgroups, 1) pool_balls(const BallArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char ball_chain_shared[];
  auto& shared = *reinterpret_cast<typename L::Shared*>(ball_chain_shared);
  start_loading_weights<L>(args, shared);
  const auto weights = ptx::MatrixDescriptor::at(ptx::shared_address(shared.weights));
  const HiddenEpilogue<L::kFirst, L::kKeepsBiases> first_epilogue(shared.first_bias);
  const HiddenEpilogue<L::kSecond, L::kKeepsBiases> second_epilogue(shared.second_bias);
  ptx::wait_for_earlier_kernels();

  constexpr int kWarps = 4 * L::kWarpgroups;
  const int begin = blockIdx.x * args.balls_in_block, first_ball = begin + warp_index();
  // The four warps of a warpgroup multiply together, so they must end together.
  const int end = min(begin + args.balls_in_block, (args.balls + 3) / 4 * 4);
  SliceLoader<kFeatureSteps, kHasAddend ? L::kFirst / 32 : 0> loader(args, first_ball, kWarps);
  ptx::mbarrier_wait(ptx::shared_address(&shared.barrier), 0);

#pragma unroll 1
  for (int ball = first_ball; ball < end; ball += kWarps) {
    float maxima[L::kLast / 32][8], zero_or_nan = 0;
#pragma unroll
    for (int i = 0; i < L::kLast / 4; ++i) maxima[i / 8][i % 8] = -INFINITY;
    int rows_left = args.ball_size;
#pragma unroll 1
    do {
      uint32_t inputs[4 + 4 * kFeatureSteps];
      uint32_t first_outputs[L::kFirst / 4], second_outputs[L::kSecond / 4];
      ChunkAccumulators<L::kFirst> first;
      loader.split_into(inputs);
      start_products<false>(first, inputs, [&](int step) {
        return weights +
               32 * (step == 0 ? args.xyz.first_step : args.features.first_step + step - 1);
      });
      if (loader.lacks_a_row()) zero_or_nan = NAN;
      await_products(first, zero_or_nan);
      loader.add_addend_to(first);
      first_epilogue.finish(first, first_outputs);

      ChunkAccumulators<L::kSecond> second;
      start_products<true>(second, first_outputs,
                           [&](int step) { return weights + L::bytes_before(1, step, 0); });
      loader.fetch_next();
      await_products(second, zero_or_nan);
      second_epilogue.finish(second, second_outputs);

#pragma unroll
      for (int output = 0; output < L::kLast; output += L::kChunk) {
        ChunkAccumulators<L::kChunk> last;
        ptx::end_basic_block(output);
        start_products<true>(last, second_outputs,
                             [&](int step) { return weights + L::bytes_before(2, step, output); });
        await_products(last, zero_or_nan);
#pragma unroll
        for (int i = 0; i < L::kChunk / 4; ++i) {
          float& most = maxima[output / 32 + i / 8][i % 8];
          most = fmaxf(most, fmaxf(last.at(i / 8, 0, i % 8), last.at(i / 8, 1, i % 8)));
        }
      }
      rows_left -= 16;
    } while (rows_left > 0);

    zero_or_nan = __any_sync(~0U, zero_or_nan != 0) ? NAN : 0;
    float* to = args.maxima + int64_t{ball} * args.width + pooled_channel();
    const int channels_left = ball < args.balls ? args.width - pooled_channel() : 0;
#pragma unroll
    for (int block = 0; block < L::kLast / 32; ++block) {
      float(&x)[8] = maxima[block];
      exchange_maxima<4>(x), exchange_maxima<2>(x), exchange_maxima<1>(x);
      const float late = shared.last_bias[32 * block + pooled_channel()] + zero_or_nan;
      if (32 * block < channels_left) to[32 * block] = ptx::max_nan(x[0] + late, 0);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <class L, int kFeatureSteps, bool kHasAddend>
void launch_with_steps(BallArgs args) {
  args.balls_in_block = static_cast<int>(4 * ceil_div(args.balls, 4 * gpu_info().multiprocessors));
  const auto blocks = static_cast<unsigned>(ceil_div(args.balls, args.balls_in_block));
  allow_shared_bytes(pool_balls<L, kFeatureSteps, kHasAddend>, sizeof(typename L::Shared));
  launch_pdl_in_graph("pool_balls", pool_balls<L, kFeatureSteps, kHasAddend>,
                      {blocks, dim3(128 * L::kWarpgroups), sizeof(typename L::Shared)}, args);
}

// A first level reads its features as they are, and a later one their product, as an addend.
template <class L>
bool launch_if_fits(const BallArgs& args, const BallWidths& widths) {
  if (round_up(widths[0], 32) != L::kFirst || round_up(widths[1], 32) != L::kSecond ||
      round_up(widths[2], kSlotOutputs) != L::kLast)
    return false;
  if (args.addend != nullptr) {
    if (args.features.width > 0 || 8 * args.addend_pieces != L::kFirst) return false;
    launch_with_steps<L, 0, true>(args);
  } else if (args.features.width <= 4) {
    launch_with_steps<L, 1, false>(args);
  } else {
    launch_with_steps<L, kMaxFeatureSteps, false>(args);
  }
  return true;
}

// False unless the sources are the neighbours' offsets and at most a few raw features.
bool set_sources(BallArgs& args, const ChainArgs& chain) {
  int step = 0;
  for (int number = 0; number < chain.source_count; ++number) {
    const ChainSource& source = chain.sources[number];
    SplitSource& own = source.centres != nullptr ? args.xyz : args.features;
    if (source.encoding != ChainEncoding::kSplit || !source.is_gathered || own.width > 0)
      return false;
    own = {source.floats, source.scales, source.width, step};
    if (source.centres != nullptr) args.centres = source.centres;
    step += (source.width + 3) / 4;
  }
  return args.xyz.width == 3 && args.features.width <= 4 * kMaxFeatureSteps;
}

}  // namespace ball_chain

bool try_ball_chain(const ChainArgs& chain, const BallWidths& widths) {
  using ball_chain::launch_if_fits;
  using ball_chain::Layers;
  const ChainAddend& addend = chain.addend;
  if (chain.stage_count != ball_chain::kLayers || chain.group_size == 0 ||
      (addend.rows != nullptr && (addend.index != chain.index || addend.weights != nullptr)))
    return false;
  ball_chain::BallArgs args{};
  for (int layer = 0; layer < ball_chain::kLayers; ++layer) {
    const ChainStage& stage = chain.stages[layer];
    if (stage.activation.kind != ChainActivation::kRelu || stage.shift != nullptr ||
        stage.weight_stride != 0 || stage.bias_stride != 0)
      return false;
    args.weights[layer] = stage.weights, args.biases[layer] = stage.bias;
  }
  args.index = chain.index, args.addend = addend.rows, args.addend_pieces = addend.pieces;
  args.balls = chain.segments.count, args.ball_size = chain.group_size;
  args.width = chain.width, args.maxima = chain.floats;
  if (!ball_chain::set_sources(args, chain)) return false;
  return launch_if_fits<Layers<32, 32, 64, 4, 64, true>>(args, widths) ||
         launch_if_fits<Layers<64, 64, 128, 3, 64, true>>(args, widths) ||
         launch_if_fits<Layers<64, 96, 128, 3, 64, false>>(args, widths) ||
         launch_if_fits<Layers<128, 128, 256, 2, 128, false>>(args, widths);
}

}  // namespace cuda
}  // namespace onecu
