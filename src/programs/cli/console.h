// What a program says on stderr, and how it ends.
#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "core/error.h"

namespace onecu {

// Always one line, whatever a user's file or cloud is called.
inline void print_note(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, '?');
  std::fprintf(stderr, "onecu: %s\n", text.c_str());
}

// Runs `program` on the words after the program's name. Returns the exit status.
inline int run_main(int argc, char** argv, void (*program)(const std::vector<std::string>&)) {
  try {
    program({argv + std::min(argc, 1), argv + argc});
    require(std::fflush(stdout) == 0, "cannot write to standard output");
    return 0;
  } catch (const std::bad_alloc&) {
    print_note("out of host memory");
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  return 1;
}

}  // namespace onecu
