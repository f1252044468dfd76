#include "graph/executor.h"

#include <algorithm>
#include <utility>

#include "core/cloud_error.h"
#include "core/trace.h"
#include "ops/cloud_max.h"
#include "ops/fill.h"

namespace onecu {
namespace {

// A GPU needs large pieces to be busy; a CPU does best with those that stay near its caches.
constexpr int64_t kGpuPieceValues = int64_t{24} << 20;
constexpr int64_t kCpuPieceValues = int64_t{2} << 20;
// A piece of whole clouds may take this many bytes of the CPU's memory, or this share of a GPU's.
constexpr int64_t kCpuWholeCloudBytes = int64_t{256} << 20;
constexpr int64_t kGpuWholeCloudShare = 16;

bool needs_whole_clouds(const Plan& plan) {
  for (const Step& step : plan.steps) {
    for (const int value : step.nodes) {
      const Node& node = plan.graph[value];
      if (node.op->needs_whole_clouds() || node.type.rows.each != 1) return true;
    }
  }
  return false;
}

bool lists(const std::vector<int>& values, int value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace

// The state of one call.
class Executor::Run {
 public:
  Run(const Executor& executor, const Inputs& inputs, const Recorder& record)
      : executor_(executor),
        graph_(executor.plan_.graph),
        inputs_(inputs),
        record_(record),
        values_(inputs.as_values_of(graph_)),
        recorded_(record.on() ? graph_.size() : 0) {}

  // `visit`, if set, gets the per-point outputs, which are then not kept.
  void all_stages(const Tensor& destination, const PieceVisitor& visit) {
    for (const Stage& stage : executor_.stages_) {
      const TraceRange module(stage.module.c_str()), range(stage.name.c_str());
      if (stage.is_pass) {
        pass(stage, destination, visit);
      } else {
        whole_step(stage.steps[0], destination);
      }
      for (const int value : stage.released) values_[value] = {};
    }
    states_.flush();
  }

  Tensor output(size_t i) const { return values_[executor_.plan_.outputs[i]].plain(); }

 private:
  const Step& step(int number) const { return executor_.plan_.steps[number]; }
  const Kernel& kernel(int number) const { return *executor_.kernels_[number]; }

  Tensor start_of_pool(int number) const {
    return full(graph_[step(number).output()].type.shape(inputs_.samples),
                kernel(number).pool_start(), graph_.device());
  }

  void whole_step(int number, const Tensor& destination) {
    if (!kernel(number).holds_work_back()) states_.flush();
    const int value = step(number).output();
    const bool is_first_output = value == executor_.plan_.outputs[0];
    const Call call{values_,        step(number).inputs,
                    inputs_.clouds, inputs_.samples,
                    states_,        is_first_output ? destination : Tensor()};
    if (executor_.pools(step(number))) {
      const Tensor pooled = start_of_pool(number);
      mark_clouds_not_finite(pooled, inputs_.clouds);
      kernel(number).pool(call, pooled);
      values_[value] = pooled;
    } else {
      values_[value] = kernel(number).forward(call);
    }
    record(value, values_[value]);
  }

  void pass(const Stage& stage, const Tensor& destination, const PieceVisitor& visit) {
    states_.flush();
    const Clouds& clouds = inputs_.clouds;
    const Device device = graph_.device();
    std::vector<int> pooled;
    for (const int number : stage.steps) {
      if (!executor_.pools(step(number))) continue;
      const int value = step(number).output();
      values_[value] = start_of_pool(number);
      pooled.push_back(value);
    }
    for (int64_t cloud = 0; cloud < clouds.count() && !pooled.empty(); ++cloud) {
      if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
    }
    for (const int value : stage.kept) {
      const Shape shape = graph_[value].type.shape(clouds.rows());
      const bool has_place = value == executor_.plan_.outputs[0] && destination.defined();
      if (!visit) values_[value] = has_place ? destination : Tensor(shape, device);
    }
    const int64_t piece_values = device == Device::kCuda ? kGpuPieceValues : kCpuPieceValues;
    const int64_t piece_rows =
        record_.on() ? clouds.rows() : std::max<int64_t>(piece_values / stage.widest, 1);
    int64_t first_row = 0;
    for_each_piece(clouds, device, piece_rows, [&](const Clouds& piece, int64_t first) {
      const std::vector<Operand> local = run_piece(stage, piece, first, first_row);
      for (const int value : stage.kept) {
        if (visit) {
          visit(piece.with_points(local[value].plain()), first);
        } else {
          kept_rows(value, piece, first_row).copy_from_async(local[value].plain());
        }
      }
      first_row += piece.rows();
    });
    for (const int value : pooled) record(value, values_[value]);
  }

  // Undefined unless a per-point value is kept.
  Tensor kept_rows(int value, const Clouds& piece, int64_t first_row) const {
    const Operand& whole = values_[value];
    return whole.defined() ? whole.plain().slice(first_row, piece.rows()) : Tensor();
  }

  std::vector<Operand> run_piece(const Stage& stage, const Clouds& piece, int64_t first,
                                 int64_t first_row) {
    const auto own_rows = [&](int value) {
      return values_[value].plain().slice(first, piece.count());
    };
    std::vector<Operand> local(graph_.size());
    local[graph_.points_input()] = piece.points();
    for (const int value : stage.sliced) local[value] = own_rows(value);
    for (size_t i = 0; i < stage.steps.size(); ++i) {
      const int number = stage.steps[i];
      const int value = step(number).output();
      Call call{local, step(number).inputs, piece, piece.count(), states_, {}};
      if (graph_[value].type.per_point()) {
        call.destination = kept_rows(value, piece, first_row);
        local[value] = kernel(number).forward(call);
        record(value, local[value]);
      } else {
        mark_clouds_not_finite(own_rows(value), piece);
        kernel(number).pool(call, own_rows(value));
      }
      for (const int done : stage.released_after[i]) local[done] = {};
    }
    return local;
  }

  // Several passes may compute one value, and only the first records it.
  void record(int value, const Operand& result) {
    if (!record_.on() || recorded_[value] || graph_[value].name.empty()) return;
    recorded_[value] = true;
    states_.flush();
    record_("", graph_[value].name.c_str(), result.plain());
  }

  const Executor& executor_;
  const Graph& graph_;
  const Inputs& inputs_;
  const Recorder& record_;
  std::vector<Operand> values_;
  std::vector<bool> recorded_;
  RunStates states_;
};

Executor::Executor(Plan plan) : plan_(std::move(plan)) {
  require(plan_.mode == Mode::kInference, "this executor runs plans for inference");
  kernels_ = plan_.make_kernels();
  whole_clouds_ = plan_.graph.points_input() >= 0 && needs_whole_clouds(plan_);
  add_stages();
  plan_lifetimes();
  if (whole_clouds_) measure_footprint();
}

std::vector<Tensor> Executor::run(const Inputs& inputs, const Recorder& record) const {
  if (whole_clouds_) return run_whole_clouds(inputs, record, nullptr);
  Run run(*this, inputs, record);
  run.all_stages({}, nullptr);
  std::vector<Tensor> outputs(plan_.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = run.output(i);
  return outputs;
}

void Executor::run_into(const Inputs& inputs, const Tensor& destination) const {
  const ValueType& type = plan_.graph[plan_.outputs[0]].type;
  const Shape shape = type.shape(type.rows.count(inputs.clouds.rows(), inputs.samples));
  require(destination.shape() == shape, "an output of ", shape, " does not fit ",
          destination.shape());
  const Recorder off;
  if (whole_clouds_)
    return destination.copy_from_async(run_whole_clouds(inputs, off, nullptr, destination)[0]);
  Run run(*this, inputs, off);
  run.all_stages(destination, nullptr);
  destination.copy_from_async(run.output(0));  // This does nothing if it lies there already.
}

void Executor::for_each_piece_of_output(const Inputs& inputs, const PieceVisitor& visit) const {
  require(plan_.outputs.size() == 1 && plan_.graph[plan_.outputs[0]].type.per_point(),
          "only a plan with one per-point output gives it in pieces");
  const Recorder off;
  if (whole_clouds_) {
    run_whole_clouds(inputs, off, visit);
  } else {
    Run(*this, inputs, off).all_stages({}, visit);
  }
}

std::vector<Tensor> Executor::run_whole_clouds(const Inputs& inputs, const Recorder& record,
                                               const PieceVisitor& visit,
                                               const Tensor& destination) const {
  const Graph& graph = plan_.graph;
  const Clouds& clouds = inputs.clouds;
  inputs.as_values_of(graph);  // It checks the whole batch.
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
  const bool is_one_piece =
      clouds.count() > 0 && (record.on() || clouds_in_piece(clouds, 0) == clouds.count());
  std::vector<Tensor> outputs(plan_.outputs.size());
  for (size_t i = 0; i < outputs.size() && !is_one_piece && !visit; ++i) {
    const ValueType& type = graph[plan_.outputs[i]].type;
    outputs[i] = Tensor(type.shape(type.rows.count(clouds.rows(), clouds.count())), graph.device());
  }
  for (int64_t first = 0, count = 0; first < clouds.count(); first += count) {
    count = is_one_piece ? clouds.count() : clouds_in_piece(clouds, first);
    Inputs piece(clouds.slice(first, count).to(graph.device()));
    for (const Operand& input : inputs.per_sample)
      piece.per_sample.emplace_back(input.plain().slice(first, count));
    Run run(*this, piece, record);
    run.all_stages(is_one_piece ? destination : Tensor(), nullptr);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor part = run.output(i);
      const int64_t row = graph[plan_.outputs[i]].type.rows.count(clouds.begin(first), first);
      if (visit) {
        visit(piece.clouds.with_points(part), first);
      } else if (is_one_piece) {
        outputs[i] = part;
      } else {
        outputs[i].slice(row, part.size(0)).copy_from_async(part);
      }
    }
  }
  return outputs;
}

int64_t Executor::clouds_in_piece(const Clouds& clouds, int64_t first) const {
  int64_t bytes_left =
      plan_.target.device == Device::kCuda
          ? static_cast<int64_t>(plan_.target.gpu.memory_bytes) / kGpuWholeCloudShare
          : kCpuWholeCloudBytes;
  int64_t end = first;
  for (; end < clouds.count(); ++end) {
    bytes_left -= 4 * (footprint_.per_cloud + footprint_.per_point * clouds.size(end));
    if (bytes_left < 0) break;
  }
  return std::max<int64_t>(end - first, 1);
}

bool Executor::pools(const Step& step) const {
  const auto per_point = [&](int value) { return plan_.graph[value].type.per_point(); };
  const Node& last = plan_.graph[step.output()];
  return !step.takes_whole_batch && last.type.per_sample() && !last.op->needs_whole_clouds() &&
         std::any_of(step.inputs.begin(), step.inputs.end(), per_point);
}

void Executor::add_stages() {
  // Pooling steps that follow each other cannot depend on each other, so they share a pass.
  std::vector<int> pooling;
  const auto end_pass = [&] {
    if (!pooling.empty()) stages_.push_back(pass_for(std::exchange(pooling, {}), {}));
  };
  for (int number = 0; number < static_cast<int>(plan_.steps.size()); ++number) {
    const Step& step = plan_.steps[number];
    const bool is_pass = !whole_clouds_ && pools(step);
    if (is_pass && step.inputs.size() == 1) {
      pooling.push_back(number);
      continue;
    }
    end_pass();
    if (is_pass) {
      pooling.push_back(number);
    } else if (whole_clouds_ || !plan_.graph[step.output()].type.per_point()) {
      stages_.emplace_back();
      stages_.back().steps = {number};
      stages_.back().name = step_name(plan_.graph, step);
    }
  }
  end_pass();
  std::vector<int> per_point_outputs;
  for (const int value : plan_.outputs) {
    if (!whole_clouds_ && plan_.graph[value].type.per_point()) per_point_outputs.push_back(value);
  }
  if (!per_point_outputs.empty()) stages_.push_back(pass_for({}, per_point_outputs));
  for (Stage& stage : stages_) {
    const size_t dot = stage.name.rfind('.');
    stage.module = dot == std::string::npos ? "model" : stage.name.substr(0, dot);
  }
}

Executor::Stage Executor::pass_for(const std::vector<int>& pooling_steps,
                                   const std::vector<int>& kept) const {
  const Graph& graph = plan_.graph;
  Stage pass;
  pass.is_pass = true;
  pass.kept = kept;
  pass.name = pooling_steps.empty() ? "points" : step_name(graph, plan_.steps[pooling_steps[0]]);
  pass.widest = graph.channels();
  // Going backwards, the first step that is found to read a value is the last to need it.
  std::vector<int> needed = kept;
  for (int number = static_cast<int>(plan_.steps.size()); number-- > 0;) {
    const Step& step = plan_.steps[number];
    const bool gives_needed = lists(needed, step.output());
    if (!gives_needed && !lists(pooling_steps, number)) continue;
    if (gives_needed) pass.widest = std::max(pass.widest, graph[step.output()].type.width());
    std::vector<int> last_read;
    for (const int input : step.inputs) {
      std::vector<int>& known = graph[input].type.per_point() ? needed : pass.sliced;
      if (lists(known, input)) continue;
      known.push_back(input);
      last_read.push_back(input);
    }
    pass.steps.insert(pass.steps.begin(), number);
    pass.released_after.insert(pass.released_after.begin(), last_read);
  }
  return pass;
}

void Executor::plan_lifetimes() {
  std::vector<int> needed_later = plan_.outputs;
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
    for (const int input : stage->is_pass ? stage->sliced : plan_.steps[stage->steps[0]].inputs) {
      if (lists(needed_later, input)) continue;
      needed_later.push_back(input);
      stage->released.push_back(input);
    }
  }
}

void Executor::measure_footprint() {
  Footprint live;
  const auto count = [&](int value, int64_t sign) {
    const ValueType& type = plan_.graph[value].type;
    live.per_point += sign * type.rows.count(1, 0) * type.width();
    live.per_cloud += sign * type.rows.count(0, 1) * type.width();
  };
  count(plan_.graph.points_input(), 1);
  for (const Stage& stage : stages_) {
    const Step& step = plan_.steps[stage.steps[0]];
    count(step.output(), 1);
    footprint_.per_point = std::max(footprint_.per_point, live.per_point);
    footprint_.per_cloud =
        std::max(footprint_.per_cloud, live.per_cloud + step.scratch_floats_per_sample);
    for (const int value : stage.released) {
      if (plan_.graph[value].op) count(value, -1);
    }
  }
}

}  // namespace onecu
