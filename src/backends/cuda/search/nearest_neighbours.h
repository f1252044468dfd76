#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cuda {

void nearest_neighbours(const SearchArgs& args);

}  // namespace cuda
}  // namespace onecu
