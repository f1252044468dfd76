// The searches, in a graph. ops/search/search.h defines them. They take coordinates of three
// channels, and give a row of indices for each query, which graph/nodes/gather.h reads.
#pragma once

#include <memory>
#include <vector>

#include "graph/nodes/search_operands.h"
#include "ops/search/search.h"

namespace onecu {

// Its inputs are the points and, for most, the queries.
class SearchOp : public ConstantInTrainingOp {
 protected:
  SearchOp(Value points, Value queries)
      : points_(points.type().rows), queries_(queries.type().rows) {}

  void require_search(const std::vector<ValueType>& coordinates, int64_t count) const {
    for (const ValueType& type : coordinates)
      require(type.row == Shape{3}, kind(), ": takes x, y and z, not rows of ", type.row);
    require(count >= 1 && count <= kMaxSearchCount, kind(), ": the count must be from 1 to ",
            kMaxSearchCount, ", not ", count);
  }

  CloudMatrix points(const Call& call) const { return {call[0], layout_of(call, points_)}; }
  CloudMatrix queries(const Call& call) const { return {call[1], layout_of(call, queries_)}; }
  // search(rows) runs the search.
  template <class Search>
  Operand packed(const Call& call, const Search& search) const {
    IndexTensor rows;
    const CloudIndices found = search(&rows);
    return packed_operand<PackedIndices>(found, rows, call, points_);
  }

 private:
  RowSpace points_, queries_;
};

class FarthestPointsOp : public SearchOp {
 public:
  FarthestPointsOp(Value xyz, int64_t count) : SearchOp(xyz, xyz), count_(count) {}

  const char* kind() const override { return "farthest_points"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_search(inputs, count_);
    return {{RowSpace::kSamples, count_}, {1}};
  }

  Operand forward(const Call& call) const override {
    return packed(call,
                  [&](IndexTensor* rows) { return farthest_points(points(call), count_, rows); });
  }

 private:
  int64_t count_;
};

// `count` rows for each cloud, of one index each.
inline Value farthest_points(Value xyz, int64_t count) {
  return Graph::apply(std::make_shared<FarthestPointsOp>(xyz, count), {xyz});
}

class BallQueryOp : public SearchOp {
 public:
  BallQueryOp(Value xyz, Value centres, double radius, int64_t count)
      : SearchOp(xyz, centres), radius_(radius), count_(count) {}

  const char* kind() const override { return "ball_query"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_search(inputs, count_);
    require(radius_ >= 0, kind(), ": the radius must be 0 or more, not ", radius_);
    return {inputs[1].rows, {count_}};
  }

  Operand forward(const Call& call) const override {
    return packed(call, [&](IndexTensor* rows) {
      return ball_query(points(call), queries(call), radius_, count_, rows);
    });
  }

 private:
  double radius_;
  int64_t count_;
};

inline Value ball_query(Value xyz, Value centres, double radius, int64_t count) {
  return Graph::apply(std::make_shared<BallQueryOp>(xyz, centres, radius, count), {xyz, centres});
}

class NearestNeighboursOp : public SearchOp {
 public:
  NearestNeighboursOp(Value xyz, Value queries, int64_t count)
      : SearchOp(xyz, queries), count_(count) {}

  const char* kind() const override { return "nearest_neighbours"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_search(inputs, count_);
    return {inputs[1].rows, {count_}};
  }

  Operand forward(const Call& call) const override {
    return packed(call, [&](IndexTensor* rows) {
      return nearest_neighbours(points(call), queries(call), count_, rows);
    });
  }

 private:
  int64_t count_;
};

inline Value nearest_neighbours(Value xyz, Value queries, int64_t count) {
  return Graph::apply(std::make_shared<NearestNeighboursOp>(xyz, queries, count), {xyz, queries});
}

class NeighbourDistancesOp : public SearchOp {
 public:
  NeighbourDistancesOp(Value xyz, Value queries) : SearchOp(xyz, queries) {}

  const char* kind() const override { return "neighbour_distances"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_search({inputs[0], inputs[1]}, inputs[2].width());
    require_vector_rows(kind(), inputs[2]);
    require(inputs[1].rows == inputs[2].rows, kind(), ": takes a row of indices for each query");
    return inputs[2];
  }

  Operand forward(const Call& call) const override {
    return neighbour_distances(points(call), queries(call), indices_of(call, 2));
  }
};

// Squared. As in pointnet2_ops, no gradient flows through them.
inline Value neighbour_distances(Value xyz, Value queries, Value nearest) {
  return Graph::apply(std::make_shared<NeighbourDistancesOp>(xyz, queries),
                      {xyz, queries, nearest});
}

}  // namespace onecu
