#include "graph/inputs.h"

namespace onecu {

std::vector<Operand> Inputs::as_values_of(const Graph& graph) const {
  std::vector<Operand> values(graph.size());
  if (graph.points_input() >= 0) {
    const int64_t channels = graph.channels();
    require(clouds.points().rank() == 2, "the model takes clouds");
    require(clouds.channels() == channels, "model needs ", channels, " channels, data has ",
            clouds.channels());
    values[graph.points_input()] = clouds.points();
  }
  require(per_sample.size() == graph.sample_inputs().size(), "the model takes ",
          graph.sample_inputs().size(), " inputs with a row for each sample, not ",
          per_sample.size());
  for (size_t i = 0; i < per_sample.size(); ++i) {
    const int value = graph.sample_inputs()[i];
    values[value] = per_sample[i];
    if (per_sample[i].is_packed()) continue;
    const Tensor rows = per_sample[i].plain();
    const Shape expected = graph[value].type.shape(samples);
    require(rows.shape() == expected, "the model takes an input of ", expected, ", not ",
            rows.shape());
    require_same_device("input", rows, graph);
  }
  return values;
}

CudaGraph::Signature Inputs::signature() const {
  const Segments segments = clouds.segments();
  CudaGraph::Signature signature{samples, reinterpret_cast<intptr_t>(clouds.points().data()),
                                 reinterpret_cast<intptr_t>(segments.offsets), segments.first_row};
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) signature.push_back(clouds.size(cloud));
  for (const Operand& input : per_sample) {
    signature.push_back(reinterpret_cast<intptr_t>(input.address()));
    signature.push_back(input.is_packed() ? 1 : 0);
  }
  return signature;
}

}  // namespace onecu
