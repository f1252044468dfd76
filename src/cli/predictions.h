// A classifier's answers for a file, and the two ways that they are shown.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/cloud_file.h"

namespace onecu {

// `logp` is on the host, with a row for each entry. `class_names` may be empty.

// The accuracy over the labelled clouds and their confusion matrix; with no labels, the number of
// clouds predicted for each class.
void print_scores(const std::vector<CloudEntry>& entries, const Tensor& logp,
                  const std::vector<std::string>& class_names);

void write_predictions(const std::string& path, const std::vector<CloudEntry>& entries,
                       const Tensor& logp, const std::vector<std::string>& class_names);

}  // namespace onecu
