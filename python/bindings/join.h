#pragma once

#include <nanobind/nanobind.h>

namespace onecu {

void bind_join(nanobind::module_& module);

}  // namespace onecu
