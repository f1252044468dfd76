// The models, layers and ops that `onecu dump` can run.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cli/run_options.h"
#include "core/clouds.h"
#include "graph/inputs.h"
#include "layers/recorder.h"

namespace onecu {

struct DumpInput {
  Tensor values;                         // On the host.
  std::vector<int64_t> offsets;          // For a model.
  std::vector<int64_t> categories = {};  // For a part model.
  std::vector<int64_t> labels = {};      // For training.
  Tensor gradient = {};  // At an image layer's output, on the host; may be undefined.
};

// Throws unless the input is finite clouds of `channels` columns, none empty, and small enough.
Clouds checked_clouds(const DumpInput& input, int64_t channels);
// The same on the graph's device, with each cloud's category if the graph takes one.
Inputs checked_inputs(const DumpInput& input, const Graph& graph);

struct DumpOutput {
  Recorder record;
  std::function<void(const std::string& name, const IndexTensor& value)> record_indices;
};

struct DumpTarget {
  std::function<void(const DumpInput&, const DumpOutput&)> run;
  int64_t channels = 0;  // Of a model.
  // What really runs.
  const char* path = "layers";
  const char* kernel = "layers";
  Precision precision = Precision::kFp32;
  bool can_prune = false;  // Whether a step of its plan prunes, given clouds that are large enough.
};

// Loads what --target, --name, --weights and --prefix describe.
DumpTarget load_dump_target(const Arguments& arguments, const RunOptions& options);

}  // namespace onecu
