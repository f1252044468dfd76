// Runs an inference plan.
//
// Values with a row for each sample are computed once and kept. Values with a row for each point
// are never kept: each pooling step starts a pass that computes them again from the coordinates, a
// piece of the batch at a time. So memory does not grow with the size of a cloud.
//
// A graph that searches its clouds cannot be cut so. It runs once through on each piece of the
// batch, and a piece holds as many whole clouds as fit a budget of memory, and at least one.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/inputs.h"
#include "graph/plan.h"

namespace onecu {

// Several threads may run one executor at once.
class Executor {
 public:
  // Gets a per-point output for one piece of the batch, whose first cloud is the batch's `first`.
  using PieceVisitor = std::function<void(const Clouds& piece, int64_t first)>;

  // Makes the kernels. Those of rules may copy the parameters, so make a new executor after
  // training.
  explicit Executor(Plan plan);

  const Plan& plan() const { return plan_; }

  // Queues the work, and returns the plan's outputs on the graph's device. Clouds on the host are
  // uploaded in pieces. A cloud with a coordinate that is not finite gets a NaN in its pooled row,
  // and an empty one gets that or an error. `record` gets each named step's output, whole.
  std::vector<Tensor> run(const Inputs& inputs, const Recorder& record = {}) const;
  // The same for a plan whose first output goes to `destination`. That may lie in the staging
  // memory of the graph's device.
  void run_into(const Inputs& inputs, const Tensor& destination) const;
  // For a plan with one per-point output that is too large to keep.
  void for_each_piece_of_output(const Inputs& inputs, const PieceVisitor& visit) const;

 private:
  // One step on whole values, or a pass over the points, in which every step runs on each piece.
  struct Stage {
    std::vector<int> steps;
    bool is_pass = false;
    std::vector<int> sliced;                       // The per-sample values that a pass reads.
    std::vector<int> kept;                         // The per-point outputs that it gives.
    int64_t widest = 1;                            // Of the per-point values that it holds.
    std::vector<std::vector<int>> released_after;  // For each of its steps.
    std::vector<int> released;                     // After the whole stage.
    std::string module, name;  // Its NVTX ranges, such as feat.stn and feat.stn.pool.
  };
  class Run;

  // The most floats that a piece of whole clouds holds at once.
  struct Footprint {
    int64_t per_point = 0, per_cloud = 0;
  };

  std::vector<Tensor> run_whole_clouds(const Inputs& inputs, const Recorder& record,
                                       const PieceVisitor& visit,
                                       const Tensor& destination = {}) const;
  int64_t clouds_in_piece(const Clouds& clouds, int64_t first) const;

  bool pools(const Step& step) const;
  void add_stages();
  Stage pass_for(const std::vector<int>& pooling_steps, const std::vector<int>& kept) const;
  void plan_lifetimes();
  void measure_footprint();

  Plan plan_;
  std::vector<std::shared_ptr<const Kernel>> kernels_;  // One for each step.
  std::vector<Stage> stages_;
  bool whole_clouds_ = false;
  Footprint footprint_;
};

}  // namespace onecu
