// SeetaFace's lists. A line is a path, then ten landmark coordinates, or a label, which is ignored,
// or nothing. A relative path starts from the list's folder.
#pragma once

#include <string>

#include "programs/face/faces.h"

namespace onecu {
namespace face {

Faces read_list_file(const std::string& path);

// False unless all of `word` is a finite number.
bool parse_number(const std::string& word, double& number);

}  // namespace face
}  // namespace onecu
