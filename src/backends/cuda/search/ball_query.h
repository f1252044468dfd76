#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cuda {

void ball_query(const SearchArgs& args, float squared_radius);

}  // namespace cuda
}  // namespace onecu
