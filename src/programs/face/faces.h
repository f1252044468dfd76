// The ways to name faces: on the command line, in a list file, or by a folder of people.
#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "models/face_alignment.h"

namespace onecu {
namespace face {

struct Face {
  std::string path;
  bool has_landmarks = false;  // Otherwise the whole picture is the crop.
  Landmarks landmarks{};

  // The name of the picture's folder.
  std::string person() const;
};

// Never empty. Either all have landmarks, or none.
using Faces = std::vector<Face>;

// The pictures in each sub-folder, in string order. A note on stderr counts what else is there.
Faces faces_of_people(const std::string& folder);

// `flags`, after those that faces_from reads.
std::vector<Flag> with_face_flags(const std::vector<Flag>& flags);

Faces faces_from(const Arguments& arguments);

}  // namespace face
}  // namespace onecu
