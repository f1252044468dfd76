#pragma once

#include <nanobind/nanobind.h>

namespace onecu {

void bind_search_ops(nanobind::module_& module);

}  // namespace onecu
