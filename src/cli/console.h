// What a program says on stderr, and how it ends.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "cli/job.h"
#include "core/error.h"

namespace onecu {

// Always one line, whatever a user's file or cloud is called.
inline void print_line(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, '?');
  std::fprintf(stderr, "onecu: %s\n", text.c_str());
}

inline void print_note(const std::string& text) {
  if (current_job().is_first()) print_line(text);
}

// Most faults strike every rank alike. The first one then ends the others before they repeat it.
inline void print_failure(const std::string& text) {
  if (current_job().is_first()) return print_line(text);
  sleep(2);
  print_line(concat("rank ", current_job().rank(), ": ", text));
}

// Runs `program` on the words after the program's name. Returns the exit status.
inline int run_main(int argc, char** argv, void (*program)(const std::vector<std::string>&)) {
  try {
    program({argv + std::min(argc, 1), argv + argc});
    require(std::fflush(stdout) == 0, "cannot write to standard output");
    current_job().leave(true);
    return 0;
  } catch (const std::bad_alloc&) {
    print_failure("out of host memory");
  } catch (const std::exception& error) {
    print_failure(error.what());
  }
  current_job().leave(false);
  return 1;
}

}  // namespace onecu
