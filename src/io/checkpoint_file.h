// A checkpoint as one HDF5 file, which is replaced whole or not at all. See docs/formats.md.
#pragma once

#include <string>

#include "core/checkpoint.h"

namespace onecu {

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);
Checkpoint read_checkpoint(const std::string& path);

}  // namespace onecu
