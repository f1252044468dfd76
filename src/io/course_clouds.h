// The course's file of clouds and no other layout: a group for each cloud, with a dataset "points"
// and an attribute "label". It keeps a submission short; io/cloud_file.h reads every layout.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/clouds.h"
#include "core/error.h"

namespace onecu {

struct CourseClouds {
  // Reads every point into `memory`. Throws unless the clouds suit a model of these sizes.
  CourseClouds(std::string file_path, int64_t channels, int64_t classes, Memory memory);

  [[noreturn]] void refuse(int64_t cloud, const std::string& cause) const {
    fail(path, ": cloud \"", group_names[cloud], "\" ", cause);
  }

  std::string path;
  std::vector<std::string> group_names;
  std::vector<int64_t> labels;
  Clouds clouds;
};

}  // namespace onecu
