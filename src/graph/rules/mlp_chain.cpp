#include "graph/rules/mlp_chain.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/cloud_error.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/gather.h"
#include "graph/nodes/groups.h"
#include "graph/nodes/log_softmax.h"
#include "graph/rules/chain_pattern.h"
#include "graph/rules/packed_half_matrix.h"
#include "graph/rules/sorted_points.h"
#include "ops/points/cat.h"
#include "ops/points/chain_pruner.h"

namespace onecu {
namespace {

constexpr int64_t kChainPieceValues = int64_t{16} << 20;  // Of points that are still on the host.
constexpr int64_t kChainPieceRows = int64_t{1} << 28;

// A pattern's op, and how it takes its batch from a call's values.
class BoundChain {
 public:
  BoundChain(const Graph& graph, const ChainPattern& pattern)
      : op(pattern.parts, pattern.make_layers(graph)), graph_(graph), pattern_(pattern) {
    if (pattern.branch) branch_ = std::make_unique<BoundChain>(graph, *pattern.branch);
  }

  ChainBatch batch(const Call& call) const {
    ChainBatch batch;
    if (pattern_.rows == RowSpace::kPoints && pattern_.group_size == 0) {
      batch.clouds = &call.clouds;
    } else {
      batch.group_size = pattern_.group_size != 0 ? pattern_.group_size : pattern_.rows.each;
      batch.groups = pattern_.rows.count(call) / batch.group_size;
    }
    for (size_t i = 0; i < pattern_.parts.size(); ++i) batch.inputs.push_back(input(call, i));
    if (pattern_.gather >= 0) batch.index = rows_read_by(call, pattern_.gather);
    for (const int value : pattern_.group_values()) {
      const Tensor more = call.values[value].plain();
      batch.group_values =
          batch.group_values.defined() ? cat_columns(batch.group_values, more) : more;
    }
    for (const ChainLayerPattern& layer : pattern_.layers) {
      if (layer.matrices >= 0) batch.transforms.push_back(call.values[layer.matrices].plain());
    }
    if (branch_) batch.addend = addend(call);
    return batch;
  }

  const MlpChain op;

 private:
  // For a gather or an interpolation: a row of indices for each row of its result.
  IndexTensor rows_read_by(const Call& call, int node) const {
    const Call own{call.values, graph_[node].inputs, call.clouds, call.samples, call.states, {}};
    const auto* gather = graph_.op<GatherOp>(node);
    if (gather != nullptr) return gather->rows.map_of(own, 1).rows.flatten().unsqueeze(1);
    return graph_.op<InterpolateOp>(node)->rows.map_of(own, 1).rows;
  }

  ChainAddendRows addend(const Call& call) const {
    ChainAddendRows addend{branch_->op.forward_half(branch_->batch(call)), {}, {}};
    const int mover = pattern_.branch_mover;
    if (mover < 0) return addend;
    addend.index = rows_read_by(call, mover);
    if (graph_.op<InterpolateOp>(mover) != nullptr)
      addend.weights = call.values[graph_[mover].inputs[2]].plain();
    return addend;
  }

  ChainInput input(const Call& call, size_t part) const {
    const ChainTerm& term = pattern_.layers[0].row_terms[part];
    const auto* packed = call.values[term.value].packed<PackedHalfMatrix>();
    ChainInput input;
    if (packed != nullptr && pattern_.parts[part].encoding == ChainEncoding::kRounded) {
      input.halves = packed->matrix;
    } else {
      input.floats = call.values[term.value].plain();
    }
    input.is_gathered = term.gather >= 0;
    if (input.is_gathered && graph_[term.gather].inputs.size() == 3)
      input.centres = call.values[graph_[term.gather].inputs[2]].plain();
    return input;
  }

  Graph graph_;
  ChainPattern pattern_;
  std::unique_ptr<BoundChain> branch_;
};

class ChainRowsKernel : public Kernel {
 public:
  enum class Result { kFloats, kHalves, kLogSoftmax };

  ChainRowsKernel(const Graph& graph, const ChainPattern& pattern, Result result)
      : chain_(graph, pattern), result_(result) {}

  Operand forward(const Call& call) const override {
    const ChainBatch batch = chain_.batch(call);
    if (result_ == Result::kHalves)
      return packed_operand<PackedHalfMatrix>(chain_.op.forward_half(batch));
    return result_ == Result::kFloats ? chain_.op.forward(batch, call.destination)
                                      : chain_.op.forward_log_softmax(batch, call.destination);
  }

 private:
  BoundChain chain_;
  Result result_;
};

class ChainGroupMaxKernel : public Kernel {
 public:
  ChainGroupMaxKernel(const Graph& graph, const ChainPattern& pattern) : chain_(graph, pattern) {}

  Operand forward(const Call& call) const override {
    return chain_.op.group_max(chain_.batch(call));
  }

 private:
  BoundChain chain_;
};

class ChainCloudMaxKernel : public Kernel {
 public:
  ChainCloudMaxKernel(const Graph& graph, const ChainPattern& pattern, Pruning pruning,
                      const ChainWork& work)
      : chain_(graph, pattern),
        device_(graph.device()),
        points_(graph.points_input()),
        pruning_(pruning),
        work_(work) {
    if (pruning != Pruning::kNever && device_ == Device::kCuda)
      pruner_ = std::make_unique<ChainPruner>(chain_.op);
  }

  float pool_start() const override { return -INFINITY; }
  void pool(const Call& call, const Tensor& pooled) const override {
    pool_tiles(call, pooled, nullptr);
  }

  // For a step that takes the whole batch: all its inputs but the points have a row for each cloud.
  Operand forward(const Call& call) const override {
    const Clouds& clouds = call.clouds;
    const Tensor pooled = chain_.op.lowest(clouds.count(), call.destination);
    const int64_t piece_rows =
        clouds.device() == device_ ? kChainPieceRows : kChainPieceValues / clouds.channels();
    const bool prunes = pruner_ && (pruning_ == Pruning::kWherePossible ||
                                    work_.pays_for(clouds, gpu_info().multiprocessors));
    if (!prunes && clouds.device() == device_ && clouds.rows() <= piece_rows) {
      pool(call, pooled);
      return pooled;
    }
    for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
      if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
    }
    const auto pool_piece = [&](const Clouds& piece, int64_t first, const Tiles* tiles = nullptr) {
      std::vector<Operand> values(call.values.size());
      for (const int input : call.inputs) {
        values[input] = input == points_ ? piece.points()
                                         : call.values[input].plain().slice(first, piece.count());
      }
      pool_tiles({values, call.inputs, piece, piece.count(), call.states, {}},
                 pooled.slice(first, piece.count()), tiles);
    };
    if (prunes) {
      call.states.get<SortedPoints>(clouds, pruning_).batch.for_each_piece(device_, pool_piece);
    } else {
      for_each_piece(clouds, device_, piece_rows, pool_piece);
    }
    return pooled;
  }

 private:
  void pool_tiles(const Call& call, const Tensor& pooled, const Tiles* tiles) const {
    if (pruner_) return pruner_->raise_to_cloud_max(pooled, chain_.batch(call), tiles);
    chain_.op.raise_to_group_max(pooled, chain_.batch(call));
  }

  BoundChain chain_;
  Device device_;
  int points_;
  Pruning pruning_;
  ChainWork work_;
  std::unique_ptr<const ChainPruner> pruner_;
};

// For a chain whose first layer reads one part.
ChainWork work_of(const Site& site, const ChainPattern& chain) {
  std::vector<int64_t> widths{chain.parts[0].width};
  for (const ChainLayerPattern& layer : chain.layers) widths.push_back(layer.out);
  int64_t model = 0;
  for (int value = 0; value < site.graph.size(); ++value) {
    const Node& node = site.graph[value];
    if (node.op && node.type.per_point() && site.reader_counts[value] > 0)
      model += node.op->multiply_adds();
  }
  return ChainWork::of(widths, model);
}

// For a chain from the points to a maximum over each cloud.
bool chain_prunes(const Site& site, const ChainPattern& chain) {
  const Pruning pruning = site.target.options.pruning;
  if (pruning == Pruning::kNever || chain.parts.size() != 1 || chain.gather >= 0) return false;
  const bool is_normalized =
      std::any_of(chain.layers.begin(), chain.layers.end(),
                  [](const ChainLayerPattern& layer) { return layer.layer_norm >= 0; });
  const ChainLayerPattern& last = chain.layers.back();
  const int64_t channels = chain.parts[0].width;
  if (!can_sort(channels) || chain.parts[0].encoding != ChainEncoding::kSplit) {
    site.note("not pruned: that needs ", kLeastTileChannels, " to ", kMostTileChannels,
              " channels, not ", channels);
  } else if (is_normalized || chain.layers.size() < 2) {
    site.note("not pruned: that needs two layers or more, and no LayerNorm");
  } else if (last.matrices >= 0 || !last.group_terms.empty() ||
             !can_prune_through(last.activation) || last.out > kMostPrunedChainOutputs) {
    site.note("not pruned: the last layer must be the same for every cloud, and have at most ",
              kMostPrunedChainOutputs, " outputs and no activation but ReLU, LeakyReLU or a clamp");
  } else if (pruning == Pruning::kWhereItPays && !work_of(site, chain).can_gain()) {
    site.note("not pruned: the last layer is too little of the work");
  } else {
    return true;
  }
  return false;
}

// Each cloud's biases, and its folded weights, as they are and packed.
int64_t chain_scratch_floats(const Graph& graph, const ChainPattern& chain) {
  int64_t floats = chain.branch ? chain_scratch_floats(graph, *chain.branch) : 0;
  for (const ChainLayerPattern& layer : chain.layers) {
    const int64_t outputs = round_up(layer.out, 128) * (layer.layer_norm >= 0 ? 2 : 1);
    if (!layer.group_terms.empty()) floats += outputs;
    if (layer.matrices >= 0)
      floats += 2 * outputs * round_up(graph[layer.row_terms[0].value].type.width(), kChainTileK);
  }
  return floats;
}

}  // namespace

Step mlp_chain_rule(const Site& site) {
  const Graph& graph = site.graph;
  const auto* group_max = graph.op<GroupMaxOp>(site.value);
  const bool pools = group_max != nullptr || graph.op<CloudMaxOp>(site.value) != nullptr;
  const bool takes_log = graph.op<LogSoftmaxOp>(site.value) != nullptr &&
                         graph[site.value].type.width() <= kChainMaxClasses;
  const int last = pools || takes_log ? graph[site.value].inputs[0] : site.value;
  if (site.target.tier() != PointKernel::kWgmma || graph[last].type.per_sample()) return {};
  const ChainPattern chain =
      ChainPattern::ending_at(site, last, group_max != nullptr ? group_max->size : 0);
  if (chain.layers.empty()) return {};

  Step step;
  step.nodes = chain.nodes();
  if (last != site.value) step.nodes.push_back(site.value);
  step.inputs = chain.inputs(graph);
  step.kernel = pools ? "mlp_chain with a max epilogue" : "mlp_chain";
  step.tier = PointKernel::kWgmma;
  step.precision = Precision::kFp16;
  step.takes = kHalfMatrixForm;
  step.scratch_floats_per_sample = chain_scratch_floats(graph, chain);
  if (group_max != nullptr) {
    step.make_kernel = [=] { return std::make_shared<ChainGroupMaxKernel>(graph, chain); };
  } else if (pools) {
    step.takes_whole_batch =
        !chain.branch && std::all_of(step.inputs.begin(), step.inputs.end(), [&](int input) {
          return input == graph.points_input() || graph[input].type.per_sample();
        });
    step.prunes = step.takes_whole_batch && chain_prunes(site, chain);
    const Pruning pruning = step.prunes ? site.target.options.pruning : Pruning::kNever;
    const ChainWork work = step.prunes ? work_of(site, chain) : ChainWork{};
    step.make_kernel = [=] {
      return std::make_shared<ChainCloudMaxKernel>(graph, chain, pruning, work);
    };
  } else {
    using Result = ChainRowsKernel::Result;
    const Result result = takes_log
                              ? Result::kLogSoftmax
                              : (is_only_taken_as_half(site) ? Result::kHalves : Result::kFloats);
    step.make_kernel = [=] { return std::make_shared<ChainRowsKernel>(graph, chain, result); };
  }
  return step;
}

}  // namespace onecu
