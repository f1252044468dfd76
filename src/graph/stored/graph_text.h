// The lines of a stored graph, before they mean anything. docs/graph_format.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/shape.h"

namespace onecu {

constexpr int64_t kMaxStoredNodes = 20000;
constexpr int64_t kMaxRowElements = int64_t{1} << 26;

// Each accessor throws, naming the setting, if it is missing or malformed.
class NodeSettings {
 public:
  void add(const std::string& key, const std::string& value);

  bool has(const std::string& key) const { return values_.count(key) != 0; }
  std::string text(const std::string& key) const;
  std::vector<std::string> words(const std::string& key) const;  // Separated by commas.
  float number(const std::string& key, float fallback) const;
  double precise_number(const std::string& key) const;
  int64_t integer(const std::string& key, int64_t least = 1) const;
  // Such as "0:3,7", which is 0, 1, 2 and 7.
  std::vector<int32_t> integers(const std::string& key) const;
  Shape shape(const std::string& key) const;

  // A setting that nothing has asked for would otherwise be ignored in silence.
  void require_all_read() const;

 private:
  std::map<std::string, std::string> values_;
  mutable std::set<std::string> read_;
};

struct StoredNode {
  std::string kind;
  std::vector<int> inputs;  // Earlier nodes.
  NodeSettings settings;
};

struct GraphText {
  // Throws, naming the line, if the text is damaged or of a newer version.
  explicit GraphText(const std::string& text);

  std::vector<StoredNode> nodes;
  std::vector<std::pair<std::string, int>> outputs;
};

}  // namespace onecu
