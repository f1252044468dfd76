#include "core/model_metadata.h"

#include <strings.h>

#include <sstream>

#include "core/error.h"

namespace onecu {
namespace {

constexpr int kNewestMetadataVersion = 3;
constexpr const char* kNormalizeLine = "normalize unit-sphere";

std::string metadata_title(int version) { return concat("onecu-metadata ", version); }

bool is_metadata_title(const std::string& line) {
  for (int version = 1; version <= kNewestMetadataVersion; ++version) {
    if (line == metadata_title(version)) return true;
  }
  return false;
}

std::string without_margins(const std::string& line) {
  const size_t first = line.find_first_not_of(" \t\r");
  return first == std::string::npos
             ? ""
             : line.substr(first, line.find_last_not_of(" \t\r") + 1 - first);
}

std::string named_lines(const char* keyword, const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) {
    require(!without_margins(name).empty() && name.find_first_of("\r\n") == std::string::npos, "a ",
            keyword, " name must be one line that is not blank");
    text += concat(keyword, " ", name, "\n");
  }
  return text;
}

}  // namespace

std::string ModelMetadata::to_text() const {
  // The lowest version that can hold it, so that older programs open every model that they can run.
  const int version = !graph.empty() || !settings.empty() ? 3 : (fields.empty() ? 1 : 2);
  std::string text = metadata_title(version) + "\n";
  if (normalize) text += concat(kNormalizeLine, "\n");
  text += named_lines("field", fields) + named_lines("class", class_names);
  for (const auto& setting : settings) {
    require(!setting.first.empty() && setting.first.find(' ') == std::string::npos,
            "a setting's name must be one word, not \"", setting.first, "\"");
    text += named_lines("setting", {concat(setting.first, " ", setting.second)});
  }
  std::istringstream graph_lines(graph);
  for (std::string line; std::getline(graph_lines, line);) {
    if (!without_margins(line).empty()) text += concat("graph ", line, "\n");
  }
  return text;
}

ModelMetadata ModelMetadata::from_text(const std::string& text, const std::string& origin) {
  std::istringstream lines(text.substr(text.compare(0, 3, "\xEF\xBB\xBF") == 0 ? 3 : 0));
  ModelMetadata metadata;
  bool titled = false;
  std::string line;
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  for (int number = 1; std::getline(lines, line, line_end); ++number) {
    line = without_margins(line);
    if (line.empty()) continue;
    if (!titled) {
      if (!is_metadata_title(line)) break;
      titled = true;
    } else if (line == kNormalizeLine) {
      metadata.normalize = true;
    } else if (line.compare(0, 6, "field ") == 0) {
      metadata.fields.push_back(without_margins(line.substr(6)));
    } else if (line.compare(0, 8, "setting ") == 0) {
      const std::string setting = without_margins(line.substr(8)) + " ";
      const size_t space = setting.find(' ');
      metadata.settings[setting.substr(0, space)] = without_margins(setting.substr(space));
    } else if (line.compare(0, 6, "graph ") == 0) {
      metadata.graph += line.substr(6) + "\n";
    } else {
      require(line.compare(0, 6, "class ") == 0, origin, ": line ", number,
              " of the metadata is neither \"", kNormalizeLine,
              "\" nor \"field NAME\" nor \"class NAME\" nor a setting nor a line of the graph");
      metadata.class_names.push_back(without_margins(line.substr(6)));
    }
  }
  require(titled, origin, ": the metadata does not start with \"", metadata_title(1), "\" to \"",
          metadata_title(kNewestMetadataVersion), "\"; is it from a newer onecu?");
  return metadata;
}

std::string join_fields(const std::vector<std::string>& fields) {
  std::string text;
  for (const std::string& name : fields) text += (text.empty() ? "" : ",") + name;
  return text;
}

std::vector<std::string> split_fields(const std::string& text) {
  std::vector<std::string> fields;
  std::istringstream names(text);
  for (std::string name; std::getline(names, name, ',');) fields.push_back(without_margins(name));
  return fields;
}

bool fields_agree(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  for (size_t i = 0; i < first.size() && i < second.size(); ++i) {
    if (strcasecmp(first[i].c_str(), second[i].c_str()) != 0) return false;
  }
  return true;
}

}  // namespace onecu
