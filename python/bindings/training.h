#pragma once

#include "arrays.h"

namespace onecu {

void bind_training(nb::module_& module);

}  // namespace onecu
