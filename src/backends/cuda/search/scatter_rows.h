#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cuda {

// Overwrites the `sum_rows` rows of `args.sums`.
void scatter_rows(const ScatterArgs& args, int64_t entries, int64_t sum_rows);

}  // namespace cuda
}  // namespace onecu
