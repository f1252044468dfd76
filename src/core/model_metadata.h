// What a model remembers besides its tensors. Every weights format keeps it as the same few lines
// of text; see docs/formats.md.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace onecu {

struct ModelMetadata {
  bool normalize = false;  // It was trained on clouds centred and scaled to the unit sphere.
  std::vector<std::string> class_names;  // None, or one for each class.
  std::vector<std::string> fields;       // None, or the name of each channel, such as "intensity".
  // The network as docs/graph_format.md describes it. Empty if the tensors' names imply a preset.
  std::string graph;
  // What the tensors do not show, such as a PointNet++'s radii. A name is one word.
  std::map<std::string, std::string> settings;

  bool empty() const {
    return !normalize && class_names.empty() && fields.empty() && graph.empty() && settings.empty();
  }

  // Throws if a name is blank or spans lines.
  std::string to_text() const;
  // `origin` names the text in errors.
  static ModelMetadata from_text(const std::string& text, const std::string& origin);
};

// Fields as one line, such as "x,y,z,intensity", and back. Spaces around a name do not count.
std::string join_fields(const std::vector<std::string>& fields);
std::vector<std::string> split_fields(const std::string& text);

// Whether the names agree, in any letter case, as far as both lists go.
bool fields_agree(const std::vector<std::string>& first, const std::vector<std::string>& second);

}  // namespace onecu
