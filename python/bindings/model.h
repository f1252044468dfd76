#pragma once

#include "arrays.h"

namespace onecu {

void bind_model(nb::module_& module);

}  // namespace onecu
