#pragma once

#include <string>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {

// The course's programs look for their clouds in ./data, and then in the weights' folder.
inline std::string find_course_data(const char* name, const std::string& weights_folder) {
  std::string here = concat("./data/", name);
  if (path_exists(here)) return here;
  std::string beside_weights = weights_folder + here.substr(1);
  require(path_exists(beside_weights), "there is neither ", here, " nor ", beside_weights,
          "; expected an HDF5 file with a group for each cloud");
  return beside_weights;
}

}  // namespace onecu
