// Nodes on groups, which are runs of `size` consecutive rows, such as one centre's neighbours.
#pragma once

#include <memory>
#include <vector>

#include "graph/nodes/search_operands.h"
#include "ops/search/groups.h"

namespace onecu {

class GroupPoolOp : public WholeCloudOp {
 public:
  explicit GroupPoolOp(int64_t group_size) : size(group_size) {}

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const RowSpace rows = inputs[0].rows;
    require_vector_rows(kind(), inputs[0]);
    require(size >= 1 && rows.each % size == 0, kind(), ": ", rows.each,
            " rows do not make groups of ", size);
    return {{rows.unit, rows.each / size}, inputs[0].row};
  }

  const int64_t size;
};

class GroupMaxOp : public GroupPoolOp {
 public:
  using GroupPoolOp::GroupPoolOp;

  const char* kind() const override { return "group_max"; }

  Operand forward(const Call& call) const override { return group_max(call[0], size); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const GroupMaxima maxima = group_argmax(call[0], size);
    return {maxima.values, [this, places = maxima.places](const Operand& dy) -> Gradients {
              return {group_max_backward(places, dy.plain(), size)};
            }};
  }
};

inline Value group_max(Value x, int64_t size) {
  return Graph::apply(std::make_shared<GroupMaxOp>(size), {x});
}

class GroupSumOp : public GroupPoolOp {
 public:
  using GroupPoolOp::GroupPoolOp;

  const char* kind() const override { return "group_sum"; }

  Operand forward(const Call& call) const override { return group_sum(call[0], size); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call),
            [this](const Operand& dy) -> Gradients { return {repeat_rows(dy.plain(), size)}; }};
  }
};

inline Value group_sum(Value x, int64_t size) {
  return Graph::apply(std::make_shared<GroupSumOp>(size), {x});
}

class RepeatRowsOp : public WholeCloudOp {
 public:
  explicit RepeatRowsOp(int64_t size) : size_(size) {}

  const char* kind() const override { return "repeat_rows"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return {times(kind(), inputs[0].rows, size_), inputs[0].row};
  }

  Operand forward(const Call& call) const override { return repeat_rows(call[0], size_); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call),
            [this](const Operand& dy) -> Gradients { return {group_sum(dy.plain(), size_)}; }};
  }

 private:
  int64_t size_;
};

// Makes a group of each row.
inline Value repeat_rows(Value x, int64_t size) {
  return Graph::apply(std::make_shared<RepeatRowsOp>(size), {x});
}

}  // namespace onecu
