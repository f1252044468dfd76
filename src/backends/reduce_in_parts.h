// The reductions of reduce.h, for a Reducer with many rows and few columns. Those alone would give
// a GPU too few blocks, so the rows are cut into parts, which a second reduction combines in a
// fixed order.
#pragma once

#include "backends/for_each.h"
#include "backends/reduce.h"
#include "core/tensor.h"

namespace onecu {

// Its groups are the parts of the Reducer's one group.
template <class Reducer>
struct PartsOfRows {
  using State = typename Reducer::State;
  Reducer whole;
  int64_t rows, part_rows, columns;
  State* states;  // [parts + 1, columns]. The last row is for what `apply` gets.

  ONECU_HOST_DEVICE int64_t parts() const { return ceil_div(rows, part_rows); }
  ONECU_HOST_DEVICE int64_t begin(int64_t part) const { return part * part_rows; }
  ONECU_HOST_DEVICE int64_t end(int64_t part) const {
    return begin(part + 1) < rows ? begin(part + 1) : rows;
  }
  ONECU_HOST_DEVICE State identity() const { return whole.identity(); }
  ONECU_HOST_DEVICE State combine(State a, State b) const { return whole.combine(a, b); }
  ONECU_HOST_DEVICE State load(int64_t /*part*/, int64_t row, int64_t column) const {
    return whole.load(0, row, column);
  }
  ONECU_HOST_DEVICE void store(int64_t part, int64_t column, State state) const {
    states[part * columns + column] = state;
  }
  ONECU_HOST_DEVICE State& total(int64_t column) const {
    return states[parts() * columns + column];
  }
};

template <class Reducer, class Then>
struct CombinedParts : PartsOfRows<Reducer> {
  using State = typename Reducer::State;

  explicit CombinedParts(const PartsOfRows<Reducer>& parts) : PartsOfRows<Reducer>(parts) {}

  ONECU_HOST_DEVICE static int64_t begin(int64_t /*group*/) { return 0; }
  ONECU_HOST_DEVICE int64_t end(int64_t /*group*/) const { return this->parts(); }
  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t part, int64_t column) const {
    return this->states[part * this->columns + column];
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t column, State state) const {
    Then::store(this->whole, 0, column, state);
    this->total(column) = state;
  }
};

template <class Reducer, class Then>
struct ApplyTotal {
  Reducer whole;
  const typename Reducer::State* totals;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    Then::apply(whole, 0, row, column, totals[column]);
  }
};

// For one group, whose rows are those from 0 to `rows`.
template <class Then = ThenNothing, class Reducer>
void reduce_in_parts(Device device, int64_t rows, int64_t columns, const Reducer& reducer) {
  // A block then takes 16 columns of 512 rows or more, or 8,192 rows of a single one.
  constexpr int64_t kMostParts = 256;
  const int64_t part_rows =
      std::max<int64_t>(columns == 1 ? 8192 : 512, ceil_div(rows, kMostParts));
  if (device == Device::kCpu || rows <= 2 * part_rows)
    return reduce<Then>(device, 1, columns, reducer, rows);
  const TensorOf<typename Reducer::State> states({ceil_div(rows, part_rows) + 1, columns}, device);
  const PartsOfRows<Reducer> parts{reducer, rows, part_rows, columns, states.data()};
  reduce(device, parts.parts(), columns, parts);
  reduce(device, 1, columns, CombinedParts<Reducer, Then>(parts), parts.parts());
  if (Then::kApplies)
    for_each_cell(device, rows, columns, ApplyTotal<Reducer, Then>{reducer, &parts.total(0)});
}

}  // namespace onecu
