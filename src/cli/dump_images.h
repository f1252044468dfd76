// `onecu dump` for the layers that take images, forward and backward.
#pragma once

#include <string>

#include "cli/dump_target.h"

namespace onecu {

inline bool is_image_layer(const std::string& name) {
  return name == "conv2d" || name == "maxpool2d" || name == "batchnorm2d";
}

DumpTarget image_layer_target(const std::string& name, const Arguments& arguments,
                              const RunOptions& options);

}  // namespace onecu
