#include "programs/speech/words.h"

#include "io/input_file.h"

namespace onecu {

std::vector<TextLine> read_lines(const std::string& path) {
  constexpr int64_t kMaxTextBytes = 16 << 20;
  std::istringstream text(read_file(path, kMaxTextBytes));
  std::vector<TextLine> lines;
  for (std::string line; std::getline(text, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    lines.push_back({static_cast<int64_t>(lines.size()) + 1, line});
  }
  return lines;
}

Keys::Keys(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    require(equals != std::string::npos, "\"", word, "\" is not of the form key=value");
    values_[word.substr(0, equals)] = word.substr(equals + 1);
  }
}

std::string Keys::text_or_empty(const char* key) const {
  asked_.insert(key);
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

std::string Keys::text(const char* key) const {
  require(has(key), key, "= is required; see --help");
  return text_or_empty(key);
}

std::vector<std::string> Keys::unused() const {
  std::vector<std::string> keys;
  for (const auto& entry : values_) {
    if (asked_.count(entry.first) == 0) keys.push_back(entry.first);
  }
  return keys;
}

}  // namespace onecu
