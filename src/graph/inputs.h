// One batch of a graph's inputs.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/cuda_graph.h"
#include "graph/graph.h"

namespace onecu {

struct Inputs {
  // NOLINTNEXTLINE(google-explicit-constructor): most graphs take just these.
  Inputs(Clouds points, std::vector<Operand> others = {})
      : clouds(std::move(points)), per_sample(std::move(others)), samples(clouds.count()) {}
  // For a graph without points.
  Inputs(std::vector<Operand> values, int64_t count)
      : per_sample(std::move(values)), samples(count) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Inputs(const Tensor& rows) : Inputs({rows}, rows.size(0)) {}

  // A place for every value of `graph`, with the inputs filled in. Throws unless they suit it.
  std::vector<Operand> as_values_of(const Graph& graph) const;
  // The addresses and sizes that launches on this batch depend on.
  CudaGraph::Signature signature() const;

  Clouds clouds;
  std::vector<Operand> per_sample;  // In the order of Graph::input's calls, on the graph's device.
  int64_t samples;
  // Where this is one rank's part of a batch: the place of its first sample in the whole.
  int64_t first_sample = 0;
};

}  // namespace onecu
