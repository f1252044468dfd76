#include "ops/points/chain_pruner.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/mlp_chain/mlp_chain_wgmma.h"
#include "backends/cuda/mlp_chain/pruned/bound_chain_tiles.h"
#include "backends/cuda/mlp_chain/pruned/finish_chain_tiles.h"
#include "backends/for_each.h"
#include "core/newest_arch.h"
#include "ops/points/pruning_counter.h"

namespace onecu {
namespace {

// Where pruning breaks even on uniform noise. The more inputs the last layer has, the smaller a
// tile must be to be bounded.
constexpr int64_t kChainRowsForEachKTile = 3000;

// What is lost if pruning gives up, and the share of the model's dense time that this may be. In
// an SM's time, the floors, the first slice's bounds, the steps that vote and the launches are
// worth so many rows of the dense chain, and sorting a point is worth so many multiply-adds for
// each of its channels.
constexpr double kRowsLostByGivingUp = 2100, kSortMultiplyAdds = 7000;
constexpr double kMostShareLost = 0.15;

// A slice has whole waves, of one group for each SM.
[[gnu::unused]] constexpr int64_t kMostSliceWaves = 4, kMostSliceBytes = int64_t{68} << 20;

// The points that the busiest SM sorts. A block takes one chunk of a cloud.
int64_t sorted_by_one_sm(const Clouds& clouds, int64_t multiprocessors) {
  int64_t chunks = 0, largest = 0;
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    const int64_t parts = std::max<int64_t>(ceil_div(clouds.size(cloud), kChunkPoints), 1);
    chunks += parts;
    largest = std::max(largest, clouds.size(cloud) / parts);
  }
  return std::max(largest, ceil_div(chunks, multiprocessors) * clouds.rows() / chunks);
}

// Fills a channel's part of a PooledLayer from the dense kernel's packed weights.
struct DescribePooledChannel {
  ChainStage stage;
  int chunk;
  EightHalves* rows;
  PooledChannel* channels;
  float* inverse_norms;

  ONECU_HOST_DEVICE void operator()(int64_t channel) const {
    const int place = chain_channel_at(static_cast<int>(channel));  // It is its own inverse.
    float squares = 0;
    for (int k = 0; k < stage.k_tiles; ++k) {
      const int line = (place / chunk * stage.k_tiles + k) * chunk + place % chunk;
      EightHalves* to = rows + (channel * stage.k_tiles + k) * 8;
      for (int piece = 0; piece < 8; ++piece) {
        const EightHalves from = stage.weights[8 * line + (piece ^ line % 8)];
        for (int t = 0; t < 4; ++t) to[piece / 4 * 4 + t].pairs[piece % 4] = from.pairs[t];
        for (int i = 0; i < 8; ++i) squares += from[i] * from[i];
      }
    }
    channels[channel] = {sqrtf(squares), stage.bias[channel]};
    inverse_norms[channel] = squares > 0 ? 1 / sqrtf(squares) : 0;
  }
};

// Evenly spaced rows of each cloud.
struct PickFloorPoint {
  const float* points;
  Segments segments;
  int64_t channels, each;
  float* picked;

  ONECU_HOST_DEVICE void operator()(int64_t cloud, int64_t i) const {
    const int64_t begin = segments.begin(cloud);
    const int64_t row = begin + (segments.end(cloud) - begin) * i / each;
    for (int64_t k = 0; k < channels; ++k)
      picked[(cloud * each + i) * channels + k] = points[row * channels + k];
  }
};

[[gnu::unused]] RisingActivation rising_form_of(const ChainActivation& activation) {
  if (activation.kind == ChainActivation::kClamp) return {1, activation.a, activation.b};
  return {activation.kind == ChainActivation::kLeakyRelu ? activation.a : 1,
          activation.kind == ChainActivation::kRelu ? 0 : -INFINITY, INFINITY};
}

}  // namespace

bool can_prune_through(const ChainActivation& activation) {
  const ChainActivation::Kind kind = activation.kind;
  return kind == ChainActivation::kNone || kind == ChainActivation::kRelu ||
         kind == ChainActivation::kClamp ||
         (kind == ChainActivation::kLeakyRelu && activation.a >= 0);
}

ChainWork ChainWork::of(const std::vector<int64_t>& widths, int64_t model) {
  ChainWork work{widths[widths.size() - 2], 0, 0, model};
  for (size_t i = 1; i < widths.size(); ++i)
    work.chain += work.last_layer = round_up(widths[i - 1], kChainTileK) * widths[i];
  return work;
}

bool ChainWork::can_gain() const { return last_layer >= 256 * 1024 && 4 * last_layer >= 3 * chain; }

bool ChainWork::pays_for(const Clouds& clouds, int multiprocessors) const {
  const int64_t least_rows = kChainRowsForEachKTile * ceil_div(last_inputs, kChainTileK);
  if (clouds.count() == 0 || clouds.rows() < least_rows * clouds.count()) return false;
  const auto sorted = static_cast<double>(sorted_by_one_sm(clouds, multiprocessors));
  const double lost = kRowsLostByGivingUp * chain + kSortMultiplyAdds * clouds.channels() * sorted;
  return lost <= kMostShareLost * model * clouds.rows() / multiprocessors;
}

ChainPruner::ChainPruner(const MlpChain& chain) : chain_(chain) {
  const ChainStage last = chain.last_stage();
  require(last.weights != nullptr && last.bias != nullptr && can_prune_through(last.activation) &&
              chain.out() <= kMostPrunedChainOutputs,
          "mlp_chain: this last layer cannot be pruned");
  const int64_t padded = int64_t{last.chunks} * chain.shape().chunk;
  rows_ = TensorOf<EightHalves>({padded, last.k_tiles * 8}, Device::kCuda);
  channels_ = TensorOf<PooledChannel>({padded}, Device::kCuda);
  inverse_norms_ = Tensor({padded}, Device::kCuda);
  for_each(Device::kCuda, padded,
           DescribePooledChannel{last, chain.shape().chunk, rows_.data(), channels_.data(),
                                 inverse_norms_.data()});
  const std::vector<PooledChannel> channels = channels_.to_vector();
  is_finite_ = std::all_of(channels.begin(), channels.end(), [](const PooledChannel& channel) {
    return is_finite(channel.norm) && is_finite(channel.bias);
  });
}

void ChainPruner::raise_to_cloud_max(const Tensor& maxima, const ChainBatch& batch,
                                     const Tiles* tiles) const {
  if (tiles != nullptr && is_finite_) {
    return chain_.raise_to_group_max(maxima, batch, [&](const ChainArgs& args, ChainShape) {
      launch(args, batch.clouds->segments(), *tiles);
    });
  }
  chain_.raise_to_group_max(maxima, batch);
  if (PruningCounter* counter = PruningCounter::current())
    counter->add_pass(batch.rows() * chain_.out(), batch.rows() * chain_.out());
}

void ChainPruner::launch(const ChainArgs& args, const Segments& segments,
                         const Tiles& tiles) const {
#if ONECU_WITH_CUDA && ONECU_NEWEST_ARCH >= 90
  const ChainShape shape = chain_.shape();
  const int blocks = gpu_info().multiprocessors;
  ChainArgs dense = args;
  dense.condition = &tiles.state->gave_up;

  // The floors. However few the clouds, every block gets a tile of them.
  ChainArgs floors = dense;
  const int floor_tiles = std::max(blocks / segments.count, 1);
  floors.group_size = floor_tiles * shape.tile_rows();
  floors.run_count = segments.count * (floors.group_size / args.run_rows);
  floors.segments = {nullptr, 0, int64_t{segments.count} * floors.group_size, segments.count};
  const Tensor picked({floors.segments.rows, tiles.channels}, Device::kCuda);
  floors.sources[0].floats = picked.data();
  for_each_cell(Device::kCuda, segments.count, floors.group_size,
                PickFloorPoint{args.sources[0].floats, segments, tiles.channels, floors.group_size,
                               picked.data()});
  cuda::mlp_chain_wgmma(floors, shape);

  const ChainStage& last = args.stages[args.stage_count - 1];
  const int64_t model_pieces = kGroupTiles * last.k_tiles * 32,
                tops = kGroupTiles * channels_.elements();
  const int64_t group_bytes =
      model_pieces * sizeof(EightHalves) + tops * sizeof(uint16_t) + sizeof(SliceGroup);
  const int64_t groups = tiles.capacity / kGroupTiles;
  const int64_t waves = std::max<int64_t>(kMostSliceBytes / group_bytes / blocks, 1);
  const int64_t most = std::min(groups, std::min(waves, kMostSliceWaves) * blocks);
  const Buffer scratch(most * group_bytes + sizeof(int), Memory::kCuda);
  ChainSlice slice{};
  slice.models = static_cast<EightHalves*>(scratch.data());
  slice.tops = reinterpret_cast<uint16_t*>(slice.models + most * model_pieces);
  slice.groups = reinterpret_cast<SliceGroup*>(slice.tops + most * tops);
  slice.next_step = reinterpret_cast<int*>(slice.groups + most);
  if (PruningCounter* counter = PruningCounter::current()) {
    counter->add_pass(segments.rows * args.width, floors.segments.rows * args.width);
    slice.products_made = counter->device_count();
  }
  const PooledLayer layer{rows_.data(), channels_.data(), inverse_norms_.data(),
                          rising_form_of(last.activation)};
  for (; slice.first_group < groups; slice.first_group += slice.most_groups) {
    slice.most_groups = static_cast<int>(std::min(most, groups - slice.first_group));
    cuda::bound_chain_tiles(args, shape, layer, tiles, slice);
    cuda::finish_chain_tiles(args, shape, layer, tiles, slice);
  }

  dense.expected = 1;
  cuda::mlp_chain_wgmma(dense, shape);
#else
  static_cast<void>(args), static_cast<void>(segments), static_cast<void>(tiles);
  fail("this build has no kernels for sm_90");
#endif
}

}  // namespace onecu
