#include "core/model_metadata.h"

#include <sstream>

#include "core/error.h"

namespace onecu {
namespace {

constexpr const char* kMetadataTitle = "onecu-metadata 1";
constexpr const char* kNormalizeLine = "normalize unit-sphere";

std::string without_margins(const std::string& line) {
  const size_t first = line.find_first_not_of(" \t\r");
  return first == std::string::npos
             ? ""
             : line.substr(first, line.find_last_not_of(" \t\r") + 1 - first);
}

}  // namespace

std::string ModelMetadata::to_text() const {
  std::string text = concat(kMetadataTitle, "\n");
  if (normalize) text += concat(kNormalizeLine, "\n");
  for (const std::string& name : class_names) {
    require(!without_margins(name).empty() && name.find_first_of("\r\n") == std::string::npos,
            "a class name must be one line that is not blank");
    text += concat("class ", name, "\n");
  }
  return text;
}

ModelMetadata ModelMetadata::from_text(const std::string& text, const std::string& origin) {
  std::istringstream lines(text.substr(text.compare(0, 3, "\xEF\xBB\xBF") == 0 ? 3 : 0));
  ModelMetadata metadata;
  bool titled = false;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    line = without_margins(line);
    if (line.empty()) continue;
    if (!titled) {
      if (line != kMetadataTitle) break;
      titled = true;
    } else if (line == kNormalizeLine) {
      metadata.normalize = true;
    } else {
      require(line.compare(0, 6, "class ") == 0, origin, ": line ", number,
              " of the metadata is neither \"", kNormalizeLine, "\" nor \"class NAME\"");
      metadata.class_names.push_back(without_margins(line.substr(6)));
    }
  }
  require(titled, origin, ": the metadata does not start with \"", kMetadataTitle,
          "\"; is it from a newer onecu?");
  return metadata;
}

}  // namespace onecu
