// A chain of layers on the rows of a tall matrix, as one kernel with fp16 operands. It ends in
// stored rows, or in a maximum over each group of rows. On a GPU it needs wgmma; on the CPU a slow
// twin runs.
//
// A row's result does not depend on its batch. An input or a hidden value that is not finite in
// fp16 makes its row of the result NaN, or its group's maxima.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "ops/points/chain_layer.h"
#include "ops/points/half_linear.h"
#include "ops/points/sliced_linear.h"

namespace onecu {

// Some of the first layer's columns. All the parts lie side by side.
struct ChainPart {
  int64_t width;
  ChainEncoding encoding;
};

// Whether the kernel has room for a layer that reads these. A layer with an addend may read none.
bool chain_takes(const std::vector<ChainPart>& parts);

// The data of one part.
struct ChainInput {
  Tensor floats;
  HalfMatrix halves;         // In place of `floats`, for ChainEncoding::kRounded.
  bool is_gathered = false;  // Whether the chain's row r is row index[r] here.
  Tensor centres;            // For kSplit: if defined, [groups, width] to subtract.
};

// Rows to add to the first layer's product, which must not be normalised.
struct ChainAddendRows {
  HalfMatrix rows;
  // If defined, these are [the chain's rows, count], and the addend is a weighted sum of rows.
  IndexTensor index;
  Tensor weights;  // Undefined for ones.
};

struct ChainBatch {
  // The groups are the clouds of `clouds` if it is set, and otherwise runs of one size.
  const Clouds* clouds = nullptr;
  int64_t groups = 0, group_size = 0;

  std::vector<ChainInput> inputs;
  ChainAddendRows addend;
  IndexTensor index;    // One for each row: a row of the gathered inputs, or -1 for a row of NaN.
  Tensor group_values;  // [groups, width], if a layer has a group_weight.
  std::vector<Tensor> transforms;  // [groups, k, k] for each layer that has a transform_size.

  int64_t group_count() const { return clouds != nullptr ? clouds->count() : groups; }
  int64_t rows() const { return clouds != nullptr ? clouds->rows() : groups * group_size; }
};

// Which weights one of a product's inputs meets.
struct ChainColumn {
  int index;  // Negative for padding.
  float factor;
  bool is_low_half;
};

class MlpChain {
 public:
  // Folds and packs the weights once. Only a first layer with one part may have a transform.
  MlpChain(std::vector<ChainPart> parts, const std::vector<ChainLayer>& layers);

  int64_t out() const { return out_; }

  // The result lies in `place` if that is defined, aligned and on the chain's device.
  Tensor forward(const ChainBatch& batch, const Tensor& place = {}) const;
  // The same, then a log-softmax of each row, for at most kChainMaxClasses outputs.
  Tensor forward_log_softmax(const ChainBatch& batch, const Tensor& place = {}) const;
  HalfMatrix forward_half(const ChainBatch& batch) const;
  // [groups, out] of minus infinity, in `place` if that is defined and on the chain's device.
  Tensor lowest(int64_t groups, const Tensor& place = {}) const;
  // Raises `maxima`, [groups, out], to each group's greatest results. An empty cloud is an error.
  // If there is a `launch`, it runs in place of the dense kernel.
  using Launch = std::function<void(const ChainArgs&, ChainShape)>;
  void raise_to_group_max(const Tensor& maxima, const ChainBatch& batch,
                          const Launch& launch = nullptr) const;
  // The greatest results of each group, as new [groups, out].
  Tensor group_max(const ChainBatch& batch) const;
  ChainShape shape() const { return shape_; }
  // Its weights, or its bias, are null if each group has its own.
  ChainStage last_stage() const;

 private:
  struct Stage {
    ChainStage args;
    int64_t out;
    Tensor weight;  // Kept, with a transform, to fold each group's matrix into.
    std::shared_ptr<const SlicedLinear> turned;  // The columns that a large transform reaches.
    TensorOf<ChainColumn> columns;
    TensorOf<EightHalves> packed;
    Tensor bias, shift;
    int transform;  // Its number in ChainBatch::transforms, or -1.
    int64_t transform_size;
    int64_t bias_column;  // Without `bias`: where its own starts among a group's biases.
  };

  TensorOf<ChainColumn> columns_of(const std::vector<ChainPart>& parts,
                                   const std::vector<ChainLayer>& products);
  void add_stage(const ChainLayer& product, const TensorOf<ChainColumn>& columns,
                 ChainEpilogue epilogue, int transform);
  TensorOf<EightHalves> pack(const Stage& stage, const Tensor& matrices) const;
  void set_groups(ChainArgs& args, const ChainBatch& batch, bool pools) const;
  void set_sources(ChainArgs& args, const ChainBatch& batch) const;
  Tensor room_for(int64_t rows, const Tensor& place) const;
  void run(const ChainBatch& batch, ChainEpilogue ending, float* floats, EightHalves* halves,
           const Launch& launch = nullptr) const;

  std::vector<ChainPart> parts_;
  Device device_;
  int64_t first_out_, out_;
  ChainShape shape_;
  Tensor scales_;  // For each column of the first layer; see ChainSource.
  std::vector<Stage> stages_;
  size_t transform_count_ = 0;
  Affine group_affine_;  // From a group's values to its biases, for all stages at once.
  std::unique_ptr<SlicedLinear> group_layer_;
};

}  // namespace onecu
