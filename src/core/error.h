// Library code throws; only a program's main prints.
#pragma once

#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>

namespace onecu {

// what() is one line, fit to show to the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Joins its arguments as an ostream would print them.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (void)std::initializer_list<int>{(text << parts, 0)...};
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) fail(message...);
}

}  // namespace onecu
