// `onecu infer` for a model that is no classifier of clouds: it writes the model's raw outputs.
#pragma once

#include "cli/command.h"
#include "runtime/model_runner.h"

namespace onecu {

// Throws unless --out may replace the file that it names.
void require_replaceable_by_outputs(const std::string& path);

void infer_outputs(const Arguments& arguments, const ModelRunner& model);

}  // namespace onecu
