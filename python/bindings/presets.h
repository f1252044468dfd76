#pragma once

#include <nanobind/nanobind.h>

namespace onecu {

void bind_presets(nanobind::module_& module);

}  // namespace onecu
