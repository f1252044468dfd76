// What a model remembers besides its tensors. Every weights format keeps it as the same few lines
// of text; see docs/formats.md.
#pragma once

#include <string>
#include <vector>

namespace onecu {

struct ModelMetadata {
  bool normalize = false;  // It was trained on clouds centred and scaled to the unit sphere.
  std::vector<std::string> class_names;  // None, or one for each class.

  bool empty() const { return !normalize && class_names.empty(); }

  // Throws if a class name is blank or spans lines.
  std::string to_text() const;
  // `origin` names the text in errors.
  static ModelMetadata from_text(const std::string& text, const std::string& origin);
};

}  // namespace onecu
