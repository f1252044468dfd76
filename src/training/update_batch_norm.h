#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "graph/inputs.h"

namespace onecu {

// As torch.optim.swa_utils.update_bn: each BatchNorm before `output` gets the mean of its
// statistics over batch(0) to batch(batches - 1) as its running ones. Dropout is off, as it is in
// inference. The batches lie on the graph's device.
void update_batch_norm(const Graph& graph, const std::string& output, int64_t batches,
                       const std::function<Inputs(int64_t)>& batch);

}  // namespace onecu
