#pragma once

#include <iomanip>
#include <string>
#include <vector>

#include "core/error.h"

namespace onecu {

// Builds a flat JSON object, one member a line.
class JsonObject {
 public:
  JsonObject& add(const char* key, const std::string& text) { return add_raw(key, literal(text)); }
  JsonObject& add(const char* key, double number) {
    return add_raw(key, concat(std::setprecision(15), number));
  }
  JsonObject& add(const char* key, const std::vector<std::string>& texts) {
    std::string list;
    for (const std::string& text : texts) list += (list.empty() ? "" : ", ") + literal(text);
    return add_raw(key, "[" + list + "]");
  }

  std::string text() const { return "{" + members_ + "\n}\n"; }

 private:
  static std::string literal(const std::string& text) {
    std::string escaped;
    for (const unsigned char c : text) {
      const bool is_plain = c >= ' ' && c != '"' && c != '\\';
      escaped +=
          is_plain ? concat(c) : concat("\\u", std::hex, std::setw(4), std::setfill('0'), +c);
    }
    return '"' + escaped + '"';
  }

  JsonObject& add_raw(const char* key, const std::string& value) {
    members_ += concat(members_.empty() ? "" : ",", "\n  \"", key, "\": ", value);
    return *this;
  }

  std::string members_;
};

}  // namespace onecu
