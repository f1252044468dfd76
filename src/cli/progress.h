#pragma once

#include <unistd.h>

#include <cinttypes>
#include <cstdint>
#include <cstdio>

#include "cli/job.h"
#include "cli/stopwatch.h"

namespace onecu {

// Counts on stderr once a run has proved long: in place on a terminal, in rarer lines elsewhere.
class ProgressLine {
 public:
  ProgressLine(int64_t total, const char* unit) : total_(total), unit_(unit) {}
  ~ProgressLine() {
    if (on_terminal_ && shown_at_ > 0) std::fputs("\r\033[K", stderr);
  }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void update(int64_t done) {
    if (!current_job().is_first()) return;
    const double now = clock_.seconds();
    if (now - shown_at_ < (on_terminal_ ? 0.5 : 5.0) || done == 0 || done == total_) return;
    shown_at_ = now;
    std::fprintf(stderr, "%s%" PRId64 " of %" PRId64 " %s, about %.0f s left%s",
                 on_terminal_ ? "\r" : "", done, total_, unit_, now * (total_ - done) / done,
                 on_terminal_ ? "\033[K" : "\n");
  }

 private:
  int64_t total_;
  const char* unit_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Stopwatch clock_;
  double shown_at_ = 0;
};

}  // namespace onecu
