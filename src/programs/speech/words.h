// Numbers, lists and `key=value` words, from a command line or a small text file.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "core/error.h"

namespace onecu {

// `what` names the text in the error.
template <class Number>
Number parse_number(const std::string& what, const std::string& text) {
  std::istringstream digits(text);
  Number value = 0;
  require(digits >> value && (digits >> std::ws).eof(), what, " must be a ",
          std::numeric_limits<Number>::is_integer ? "whole " : "", "number, not \"", text, "\"");
  return value;
}

template <class Number>
Number parse_number(const std::string& what, const std::string& text, Number low, Number high) {
  const auto value = parse_number<Number>(what, text);
  require(value >= low && value <= high, what, " must be from ", low, " to ", high, ", not ", text);
  return value;
}

template <class Number>
std::vector<Number> parse_list(const std::string& what, const std::string& text, Number low,
                               Number high) {
  std::vector<Number> values;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    values.push_back(parse_number("each of " + what, item, low, high));
  }
  require(!values.empty(), what, " is empty");
  return values;
}

struct TextLine {
  int64_t number;    // From 1.
  std::string text;  // Without the spaces at its end.
};

std::vector<TextLine> read_lines(const std::string& path);

// The last of a repeated key counts, and an empty value is the same as no key.
class Keys {
 public:
  explicit Keys(const std::vector<std::string>& words);

  bool has(const char* key) const { return !text_or_empty(key).empty(); }
  std::string text_or_empty(const char* key) const;
  std::string text(const char* key) const;

  template <class Number>
  Number number(const char* key, Number low, Number high) const {
    return parse_number(key, text(key), low, high);
  }
  template <class Number>
  Number number_or(const char* key, Number fallback, Number low, Number high) const {
    return has(key) ? number(key, low, high) : fallback;
  }

  // The keys that nobody has asked for.
  std::vector<std::string> unused() const;

 private:
  std::map<std::string, std::string> values_;
  mutable std::set<std::string> asked_;
};

}  // namespace onecu
